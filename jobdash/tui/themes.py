"""The themes. Widgets use only the 16 colours by name, and each theme says what those are."""

from dataclasses import replace

from rich.terminal_theme import TerminalTheme
from textual.app import App
from textual.color import Color
from textual.theme import BUILTIN_THEMES, Theme


def _theme(name: str, colours: str, cursor: str, surface: str) -> tuple[Theme, TerminalTheme]:
    background, foreground, *ansi = colours.split()
    _, red, green, yellow, blue, magenta, cyan, _, grey = ansi
    theme = Theme(
        name=name,
        dark=name == "dark",
        background=background,
        foreground=foreground,
        surface=surface,
        panel=cursor,
        primary=blue,
        secondary=cyan,
        accent=magenta,
        success=green,
        warning=yellow,
        error=red,
        variables={
            "block-cursor-background": cursor,
            "block-cursor-foreground": foreground,
            "block-cursor-blurred-background": cursor,
        },
    )
    back, fore, *normal = (Color.parse(each).rgb for each in (background, foreground, *ansi[:8]))
    return theme, TerminalTheme(back, fore, normal, [Color.parse(grey).rgb, *normal[1:]])


# Background, foreground, the eight ANSI colours in their order, and grey.
_DARK, _DARK_COLOURS = _theme(
    "dark",
    "#14171d #d5dae3 #14171d #f2777f #8ccf7e #e5c07b #6cb2f5 #c792ea #5fcfd6 #d5dae3 #7b8494",
    cursor="#2b3a55",
    surface="#1f242d",
)
_LIGHT, _LIGHT_COLOURS = _theme(
    "light",
    "#fbfbf9 #24292f #24292f #c4262e #1a7f37 #946200 #0b62c4 #8250df #0b7a85 #6e7781 #6e7781",
    cursor="#d3e3f8",
    surface="#eceeef",
)
_TERMINAL = replace(BUILTIN_THEMES["ansi-dark"], name="terminal")


def register_themes(app: App[str]) -> None:
    for theme in (_DARK, _LIGHT, _TERMINAL):
        app.register_theme(theme)
    app.set_reactive(App.ansi_theme_dark, _DARK_COLOURS)
    app.set_reactive(App.ansi_theme_light, _LIGHT_COLOURS)


def usable_theme(app: App[str], wanted: str) -> str:
    """With 16 colours or none, shades would merge; the terminal's own colours stay apart."""
    few_colours = app.console.color_system in ("standard", "windows")
    return _TERMINAL.name if app.no_color or few_colours else wanted
