"""Fits a sine with a small neural network: `train.py RATE EPOCHS SECONDS_FOR_EACH`.

The pauses make it slow enough to watch. Too high a rate makes it diverge. It leaves its
losses and a picture of the fit in a folder named after the rate.
"""

import math
import random
import struct
import sys
import time
import zlib
from pathlib import Path

UNITS, BATCHES, BATCH_SIZE = 12, 4, 25
WIDTH, HEIGHT = 480, 320
WHITE, GREY, BLUE = b"\xff\xff\xff", b"\xa0\xa0\xa0", b"\x0b\x62\xc4"


class Network:
    """A neural network with one hidden layer of ReLU units."""

    def __init__(self) -> None:
        self.units = [[random.gauss(0, 0.5) for _ in range(3)] for _ in range(UNITS)]

    def error(self, x: float) -> float:
        return sum(out * max(slope * x + bias, 0) for slope, bias, out in self.units) - math.sin(x)

    def loss(self, xs: list[float]) -> float:
        return sum(error * error for error in map(self.error, xs)) / len(xs)

    def learn(self, x: float, rate: float) -> None:
        step = rate * self.error(x)
        for unit in self.units:
            slope, bias, out = unit
            if (active := slope * x + bias) > 0:
                unit[:] = slope - step * out * x, bias - step * out, out - step * active


def draw(count: int) -> list[float]:
    return [random.uniform(-3, 3) for _ in range(count)]


def plot(network: Network) -> bytes:
    """Return a PNG of the sine and the network's fit. The demo can count on no plotting library."""
    pixels = [[WHITE] * WIDTH for _ in range(HEIGHT)]
    for column in range(WIDTH):
        x = 6 * column / WIDTH - 3
        for y, colour in ((math.sin(x), GREY), (math.sin(x) + network.error(x), BLUE)):
            if abs(y) < 1.4:
                middle = round(HEIGHT * (0.5 - y / 3))
                for row in pixels[middle - 2 : middle + 3]:
                    row[column] = colour
    chunks = (
        b"IHDR" + struct.pack(">2I5B", WIDTH, HEIGHT, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + b"".join(row) for row in pixels)),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def train(rate: float, epochs: int, seconds: float) -> None:
    random.seed(1)
    network, held_out = Network(), draw(100)
    folder = Path(f"lr-{rate:g}")
    folder.mkdir(exist_ok=True)
    table = "epoch,loss,val_loss\n"
    for epoch in range(1, epochs + 1):
        print(f"epoch {epoch}/{epochs}")
        for batch in range(1, BATCHES + 1):
            for x in (xs := draw(BATCH_SIZE)):
                network.learn(x, rate)
            print(f"  batch {batch}/{BATCHES}  loss={network.loss(xs):.4f}", flush=True)
            time.sleep(seconds / BATCHES)
        print(f"  val_loss={network.loss(held_out):.4f}", flush=True)
        table += f"{epoch},{network.loss(xs):.4f},{network.loss(held_out):.4f}\n"
        (folder / "losses.csv").write_text(table)
    (folder / "fit.png").write_bytes(plot(network))


if __name__ == "__main__":
    train(float(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
