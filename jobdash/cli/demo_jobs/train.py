"""Fits a line by gradient descent, slowly enough to watch."""

import random
import sys
import time

BATCHES = 40


def train(epochs: int) -> None:
    slope = intercept = 0.0
    for epoch in range(1, epochs + 1):
        print(f"epoch {epoch}/{epochs}", flush=True)
        for batch in range(1, BATCHES + 1):
            x = random.uniform(-1, 1)
            error = slope * x + intercept - (3 * x + 2 + random.gauss(0, 0.1))
            slope -= 0.01 * error * x
            intercept -= 0.01 * error
            print(f"  batch {batch}  loss {error**2:.3f}", flush=True)
            time.sleep(0.25)
    print(f"fitted y = {slope:.2f} x + {intercept:.2f}")


if __name__ == "__main__":
    train(int(sys.argv[1]))
