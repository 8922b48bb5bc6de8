"""Fits a line to readings.csv, and resumes from its checkpoint.

It has a real bug, for the demo to mend: it asks for a split that the readings call otherwise.
"""

import csv
import json
import time
from pathlib import Path

EPOCHS, RATE = 8, 0.2
CHECKPOINT = Path("checkpoint.json")

Points = list[tuple[float, float]]


def read_splits() -> dict[str, Points]:
    splits: dict[str, Points] = {}
    for row in csv.DictReader(Path("readings.csv").read_text().splitlines()):
        splits.setdefault(row["split"], []).append((float(row["x"]), float(row["y"])))
    return splits


def loss(slope: float, points: Points) -> float:
    return sum((slope * x - y) ** 2 for x, y in points) / len(points)


def fit() -> None:
    splits, done, slope = read_splits(), 0, 0.0
    if CHECKPOINT.exists():
        done, slope = json.loads(CHECKPOINT.read_text())
        print(f"resuming from the checkpoint of epoch {done}")
    for epoch in range(done + 1, EPOCHS + 1):
        for x, y in splits["train"]:
            slope -= RATE * (slope * x - y) * x
        report = f"epoch {epoch}/{EPOCHS}  loss={loss(slope, splits['train']):.4f}"
        if epoch % 4 == 0:
            held_out = splits["val"]
            report += f"  val_loss={loss(slope, held_out):.4f}"
        CHECKPOINT.write_text(json.dumps([epoch, slope]))
        print(report)
        time.sleep(0.4)  # Slow enough to watch.


if __name__ == "__main__":
    fit()
