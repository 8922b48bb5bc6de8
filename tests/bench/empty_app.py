"""The floor: a Textual app that shows one number, which the arrow keys change."""

from textual.app import App
from textual.widget import Widget


class Number(Widget):
    value = 7_000_000

    def render(self):
        return f"[reverse]{self.value}[/]\n6000000\n6000000"


class Empty(App):
    def compose(self):
        self.number = Number()
        yield self.number

    def on_key(self, event):
        self.number.value += 1 if event.key == "down" else -1
        self.number.refresh()


if __name__ == "__main__":
    Empty().run()
