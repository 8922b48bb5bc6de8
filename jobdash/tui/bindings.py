"""Between the keymap's spelling of keys and Textual's."""

from collections.abc import Iterable

from textual import events
from textual.binding import Binding, BindingType

from jobdash.keymap import Key


def bindings(keys: Iterable[Key]) -> list[BindingType]:
    return [Binding(key.keys, key.id, key.help, id=key.id) for key in keys]


def key_name(event: events.Key) -> str:
    """As the keymap spells it."""
    if event.is_printable and event.character and event.character not in " ,":
        return event.character if "+" not in event.key.replace("shift+", "") else event.key
    return event.key
