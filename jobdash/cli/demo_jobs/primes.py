"""Writes a table of primes, to be fetched."""

import math
from pathlib import Path

LIMIT = 20_000


def write_primes() -> None:
    primes = [n for n in range(2, LIMIT) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    Path("primes.csv").write_text("prime\n" + "".join(f"{prime}\n" for prime in primes))
    print(f"wrote {len(primes)} primes to primes.csv")


if __name__ == "__main__":
    write_primes()
