"""The keymap's actions as Textual bindings, for widgets that take their keys themselves."""

from collections.abc import Iterable

from textual.binding import Binding, BindingType

from jobdash.keymap import Key


def bindings(keys: Iterable[Key]) -> list[BindingType]:
    return [Binding(key.keys, key.id, key.help, id=key.id) for key in keys]
