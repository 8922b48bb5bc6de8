"""The real dashboard, for random keys: `captive_app.py FOLDER PORT`.

Only its ways out are closed, which the palette reaches whatever the keymap says. It does not quit
or hand over the terminal, fetches into FOLDER alone, and forwards to PORT alone.
It writes the name of each dialog that opens to FOLDER/../dialogs.
"""

import os
import sys

from jobdash.__main__ import run
from jobdash.cli import dashboard

_tune_process = dashboard._tune_process
_folder, _port = sys.argv.pop(1), int(sys.argv.pop(1))


async def _stay(*_):
    pass


def _tune_and_confine():
    _tune_process()  # It must come before Textual is imported.
    from jobdash.tui.actions import dispatch, fetch, inside
    from jobdash.tui.dialogs.question import Dialog
    from jobdash.tui.files import browser
    from jobdash.tui.logs import pane

    dispatch.KeyDispatcher.action_quit = dispatch.KeyDispatcher.action_suspend = lambda _: None
    inside.InsideActions.open_shell = pane.open_copy = browser.open_in_viewer = _stay
    plan_fetch, forward_port, open_dialog = fetch.plan_fetch, inside.forward_port, Dialog.open

    def note_and_open(dialog, *then):
        with open("../dialogs", "a") as file:
            print(type(dialog).__name__, file=file)
        open_dialog(dialog, *then)

    Dialog.open = note_and_open
    fetch.plan_fetch = lambda *what, **how: plan_fetch(*what, **(how | {"to": None}))
    inside.forward_port = lambda to, job, port, **more: forward_port(
        to, job, port and _port, **more
    )


os.chdir(_folder)
dashboard._tune_process = _tune_and_confine
run()
