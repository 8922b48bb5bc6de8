"""Drawing a PNG or JPEG with coloured half blocks. This needs the extra `pictures`."""

from __future__ import annotations

import io
import warnings
from typing import TYPE_CHECKING

from jobdash.errors import JobdashError
from jobdash.tui.widgets.line_widget import Line, LineWidget, piece

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_PIXELS = 50_000_000
_KEPT_SIZE = (1600, 1600)
_LIGHT_PAPER = 200


def decode(data: bytes) -> Image:
    """Return the picture on a white ground, at a size that is quick to draw from."""
    try:
        import rich_pixels  # noqa: F401
        from PIL import Image as images
    except ImportError:
        raise JobdashError(
            "To see pictures here, install jobdash with its extra: jobdash[pictures]."
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"):  # They would be printed over the screen.
            picture = images.open(io.BytesIO(data), formats=("PNG", "JPEG"))
            if picture.width * picture.height > _MOST_PIXELS:
                raise JobdashError(f"{picture.width:,} × {picture.height:,} is too large to show.")
            picture.draft("RGB", _KEPT_SIZE)
            # Pillow would turn all of a 16-bit grey picture white, but for its darkest 256 shades.
            is_16_bit = picture.mode.startswith("I")
            shaded = picture.point(lambda level: level / 257) if is_16_bit else picture
            small = shaded.convert("RGBA")
    except (OSError, ValueError, SyntaxError, images.DecompressionBombError):
        raise JobdashError("This picture is damaged, too large, or still being written.") from None
    small = small.reduce(max(1, max(small.size) // max(_KEPT_SIZE)))
    return images.alpha_composite(images.new("RGBA", small.size, "white"), small).convert("RGB")


def _shrunk(picture: Image, width: int, height: int) -> Image:
    """Scale a picture to fit, in pixels. A plot's thin lines are thickened, or they would fade."""
    from PIL import ImageFilter, ImageStat

    scale = min(width / picture.width, height / picture.height)
    size = max(1, round(picture.width * scale)), max(2, round(picture.height * scale))
    is_on_paper = ImageStat.Stat(picture.convert("L")).mean[0] > _LIGHT_PAPER
    if is_on_paper and scale < 1 / 4:
        picture = picture.resize((6 * size[0], 6 * size[1])).filter(ImageFilter.MinFilter(3))
    return picture.resize(size)


class PictureView(LineWidget, can_focus=True):
    """Shows a picture as large as fits. Each cell has two pixels."""

    def __init__(self) -> None:
        super().__init__()
        self._picture: Image | None = None

    def show(self, picture: Image) -> None:
        self._picture = picture
        self.redraw()

    def on_unmount(self) -> None:
        self._picture = None

    def draw(self, width: int, height: int) -> list[Line]:
        if self._picture is None or not (width and height):
            return []
        from rich_pixels import Pixels

        small, console = _shrunk(self._picture, width, 2 * height), self.app.console
        lines = console.render_lines(
            Pixels.from_image(small), console.options.update(width=width, height=None), pad=False
        )
        margin = piece(" " * ((width - small.width) // 2))
        return [[margin, *line] for line in lines[:height]]
