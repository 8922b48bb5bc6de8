"""From the running dashboard to a PNG, which looks the same whatever fonts a reader has."""

import re
import subprocess


async def photograph(user, path):
    await user.pilot.pause(0.3)
    svg = user.app.export_screenshot(title="jobdash")
    # At this size DejaVu Sans Mono fills the picture's cells exactly.
    svg = re.sub(r"font-family: Fira Code[^;]*;", "font-family: DejaVu Sans Mono;", svg)
    svg = svg.replace("font-size: 20px", "font-size: 20.264px").replace("arial", "DejaVu Sans")
    # Each character in its own cell, since the converter rounds the widths of glyphs.
    svg = re.sub(
        r'(<text class="[^"]*") x="([\d.]+)"( y="[\d.]+")[^>]*>([^<]*)</text>', _cells, svg
    )
    subprocess.run(["rsvg-convert", "--output", path], input=svg, text=True, check=True)


def _cells(match):
    start, x, y, text = match.groups()
    characters = re.findall(r"&[^;]+;|.", text)
    return "".join(
        f'{start} x="{float(x) + 12.2 * at:.1f}"{y}>{character}</text>'
        for at, character in enumerate(characters)
        if character != "&#160;"
    )
