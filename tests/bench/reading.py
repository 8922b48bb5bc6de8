"""What reading a huge or senseless log costs, beside a small one: python -m tests.bench.reading"""

import asyncio
import os
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from jobdash.cluster.fleet import Fleet
from jobdash.config.load import load_config
from jobdash.features.logs.progress import read_progress
from jobdash.features.logs.ranking import rank
from jobdash.features.why.findings import find_causes
from jobdash.model.job import Cause, State
from jobdash.options import Options
from tests.features.logs.conftest import job_with

MB = 2**20


def steps(count):
    return "".join(
        f"step {n}/9000000 loss={1 / (n + 1):.6f} acc: 0.5\n" for n in range(count)
    ).encode()


def logs():
    """A name, a block and how often it repeats."""
    chance = random.Random(1)
    yield "4 KB log", steps(100), 1
    yield "500 MB log", (block := steps(25_000)), 500 * MB // len(block)
    yield "50 MB line", b"loss=1 3/4 " * (MB // 11), 50
    yield "50 MB of noise", chance.randbytes(MB), 50
    rows = "".join(f"{n:9}{'      -1.2345678' * 6}\n" for n in range(10_000))
    yield "50 MB of columns", f"run 10000\nStep Temp Press A B C D\n{rows}".encode(), 50
    names = ("".join(chance.choices("abcdefgh ", k=70)) + "\n" for _ in range(15_000))
    yield "lines that all differ", "".join(names).encode(), 1
    words = ["error", " ", "a:", "1", "/", "%|", "Error in ", ".", "failed", "(", "="]
    lines = ("".join(chance.choices(words, k=200)) + "\n" for _ in range(1500))
    yield "lines that nearly match", "".join(lines).encode(), 1


async def measure(folder):
    async with Fleet(load_config(Options())) as fleet:
        cluster = await fleet.cluster("local")
        await cluster.connect()
        print("CPU seconds here / seconds in all")
        for number, (name, block, times) in enumerate(logs()):
            with (path := folder / f"{number}.log").open("wb") as file:
                file.writelines([block] * times)
            job = job_with(path, id=str(number))
            failed = replace(job, state=State.FAILED, cause=Cause.EXIT_CODE)
            print(f"{name:24}", end="")
            for what, work in {
                "row": read_progress(cluster, [job]),
                "show": read_progress(cluster, [replace(job, started=1)], thorough=True),
                "why": find_causes(cluster, [failed]),
                "metrics": rank({cluster: [job]}),
            }.items():
                cpu, wall = time.process_time(), time.monotonic()
                await work
                cpu, wall = time.process_time() - cpu, time.monotonic() - wall
                print(f"  {what} {cpu:.3f} / {wall:.2f}", end="")
            print()
            path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for kind in ("CONFIG", "STATE", "CACHE", "DATA"):
            os.environ[f"XDG_{kind}_HOME"] = temporary
        asyncio.run(measure(Path(temporary)))
