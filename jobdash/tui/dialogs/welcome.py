"""What a first run offers when there is no cluster."""

from rich.text import Text
from textual.app import App

from jobdash.tui.dialogs.question import Question

_COMMANDS = {"d": "demo", "s": "setup"}


def welcome(app: App[str]) -> None:
    body = Text.assemble(
        "No cluster is set up, and this machine has no scheduler.\n\n",
        ("The demo", "bold"),
        " runs sample jobs here, in a temporary folder.\n",
        ("Set-up", "bold"),
        " connects to your cluster and writes the config.\n\n",
        ("With no set-up at all: jobdash -H user@login.example.edu", "dim"),
    )

    def leave(key: str | None) -> None:
        if key:
            app.exit(_COMMANDS.get(key))

    answers = {**_COMMANDS, "n": "neither", "q": "quit"}
    app.push_screen(Question("Welcome to jobdash", body, answers), leave)
