import asyncio
import concurrent.futures
import ctypes
import functools
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import jobdash
from tests.support import until

SCRIPT = """
import dataclasses, enum, functools, math, pathlib, typing
import jobdash
import mylib

OFFSET = 100

class Unit(enum.Enum):
    METRE = 1

class Pair(typing.NamedTuple):
    low: int
    high: int = 9

    def width(self):
        return self.high - self.low

@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    tags: list = dataclasses.field(default_factory=list)

    def moved(self):
        return dataclasses.replace(self, x=self.x + OFFSET)

class Unlucky(Exception):
    number: int = 7

@functools.wraps(math.floor)
def floor(x):
    return math.floor(x)

def work(point, pair):
    import other
    return point.moved(), pair, pair.width(), Unit.METRE, mylib.triple(floor(other.HALF + 1))

def scaler(factor):
    add, scale = (lambda x: x + factor), (lambda x: [x * factor for _ in "ab"])
    return scale

def fail(x: int) -> None:
    raise Unlucky(x)

with jobdash.connect("c") as cluster:
    runs = [
        cluster.map(work, [Point(1), Point(2, ["t"])], [Pair(1), Pair(2, 4)], per_job=2),
        cluster.submit(scaler(3), 2),
        cluster.submit(fail, 7),
    ]
    paths = cluster.submit(lambda path: path / "b", pathlib.Path("a"))
    assert paths.results() == [pathlib.Path("a/b")]
    assert runs[0].results() == [
        (Point(101), Pair(1), 8, Unit.METRE, 3), (Point(102, ["t"]), Pair(2, 4), 2, Unit.METRE, 3)
    ]
    assert runs[1].results() == [[6, 6]]
    try:
        runs[2].results()
    except jobdash.TaskError as error:
        assert isinstance(error.__cause__, Unlucky) and "raise Unlucky(x)" in str(error)
    try:
        print(cluster.submit(eval("lambda: 'no source'")).results())
    except jobdash.UsageError as error:
        print(error)
"""


def divide(a, b=1):
    return a // b


def await_file(path):
    import os
    import time

    open(f"{path}.up", "w").close()
    while not os.path.exists(path):
        time.sleep(0.1)
    return "done"


@pytest.fixture
def cluster(local):
    local(python=sys.executable)
    with jobdash.connect("c") as connected:
        yield connected


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
def test_a_scripts_functions_and_classes_cross_python_versions(remote, here, suite):
    place = remote("slurm", suite)
    (here / "main.py").write_text(SCRIPT)
    (here / "mylib.py").write_text("def triple(x): return 3 * x")
    (here / "other.py").write_text("HALF = 0.5")
    done = subprocess.run([sys.executable, "main.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if place.account.sh("python3 -V").startswith("Python {}.{}.".format(*sys.version_info)):
        assert done.stdout == "['no source']\n"
    else:
        assert "its source is not at hand" in done.stdout
        assert len(place.runs()) == 4


def test_a_run_is_picked_up_repaired_and_fetched(cluster, here):
    def flaky(x, y):
        Path(f"ran{x}").mkdir(exist_ok=x == 2)
        return x / y if x != 2 or Path("fixed").exists() else {}["key"]

    ref = cluster.map(flaky, [1, 2, 3], itertools.repeat(2), name="halves").ref
    cluster.close()
    with jobdash.connect() as again:
        run = again.run(ref)
        with pytest.raises(
            jobdash.TaskError, match=r"(?s)1 of 3 inputs.*Traceback.*KeyError"
        ) as bad:
            run.results()
        assert bad.value.failed == (1,)
        assert run.results(partial=True) == [0.5, None, 1.5]
        (failed,) = again.jobs("state:failed")
        assert (failed.index, failed.group, failed.cause) == (1, "c:halves", "exit_code")
        assert failed.submitted.tzinfo and failed.submitted <= failed.ended
        (here / "fixed").touch()
        assert run.restart() == 1
        assert run.results() == [0.5, 1, 1.5]
        assert len(list(run.fetch("got").rglob("?.json"))) == 3
        run.delete()
        with pytest.raises(jobdash.JobdashError, match="no run 'halves'"):
            again.run("halves")
    with pytest.raises(jobdash.UsageError, match="closed"):
        run.jobs()


def test_commands_and_scripts_work_while_another_loop_runs(cluster, here):
    (here / "job.sh").write_text("echo script $1")

    async def cell():
        runs = [
            cluster.submit("echo $A | tr a b", env={"A": "aa"}, delete_on_success=True),
            cluster.submit(["echo", "$A"]),
            cluster.submit(here / "job.sh", 1),
        ]
        return [run.results() for run in [*runs, runs[0]]]

    assert asyncio.run(cell()) == [["bb"], ["$A"], ["script 1"], ["bb"]]
    with pytest.raises(jobdash.TaskError, match=r"(?s)exit code 3.*oh no"):
        cluster.submit("echo oh no >&2; exit 3").results()


def test_ctrl_c_and_a_timeout_stop_the_waiting_only(cluster, here):
    run = cluster.submit(await_file, "go")
    try:
        until((here / "go.up").exists)
        with pytest.raises(TimeoutError, match="goes on"):
            run.results(timeout=0.1)
        main = threading.main_thread().ident
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.pthread_kill, [main, signal.SIGINT]).start()
            run.wait()
        assert [job.state for job in run.jobs()] == ["running"]
        assert run.cancel() == 1
        assert not run.wait()
    finally:
        (here / "go").touch()


def test_mistakes_are_named_before_anything_is_submitted(cluster, tmp_path):
    class Huge:
        nbytes = 3 * 2**30

    for call, message in [
        (lambda: cluster.map(divide, itertools.count()), "at most 1,000,000"),
        (lambda: cluster.map(divide, [Huge()]), "over 2 GB"),
        (lambda: cluster.map(divide, []), "no inputs"),
        (lambda: cluster.map(divide, [threading.Lock()]), "cannot be sent"),
        (lambda: cluster.map(divide, [1], memory="1G"), "Did you mean 'mem'"),
        (lambda: cluster.map(divide, [1], mem=["1G", "2G"]), "2 values for 1 inputs"),
    ]:
        with pytest.raises(jobdash.UsageError, match=message):
            call()
    assert not (tmp_path / "cluster" / ".jobdash").exists()


def test_the_executor_is_a_real_one(cluster, here, tmp_path):
    with cluster.executor() as pool:
        assert isinstance(pool, concurrent.futures.Executor)
        slow = pool.submit(await_file, "go")
        try:
            futures = [pool.submit(divide, 6, b=b) for b in (2, 0, threading.Lock())]
            assert not concurrent.futures.wait(futures).not_done
            assert list(pool.map(divide, [4, 9], [2, 3], chunksize=2)) == [2, 3]
            until(slow.running)
            assert not slow.cancel()
        finally:
            (here / "go").touch()
    assert (slow.result(0), futures[0].result(0)) == ("done", 3)
    assert isinstance(futures[1].exception(), ZeroDivisionError)
    assert "return a // b" in str(futures[1].exception().__cause__)
    assert isinstance(futures[2].exception(), jobdash.UsageError)
    assert len(list((tmp_path / "cluster" / ".jobdash" / "runs").iterdir())) == 1
    with pytest.raises(RuntimeError):
        pool.submit(divide, 1)


def test_cancelling_a_future_cancels_its_job(remote):
    place = remote("slurm")
    with jobdash.connect("c") as cluster, cluster.executor(partition="parked") as pool:
        futures = [pool.submit(divide, number) for number in range(3)]
        until(lambda: place.account.sh("squeue --me -h"))
        assert futures[1].cancel()
        until(lambda: place.account.sh("squeue --me -hr -o %K").split() == ["0", "2"])
        pool.shutdown(cancel_futures=True)
        assert not concurrent.futures.wait(futures).not_done
    assert not place.account.sh("squeue --me -h")


def test_importing_is_light_and_the_names_are_few():
    heavy = "{'asyncssh', 'pydantic', 'rich', 'cloudpickle', 'textual'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"import jobdash, sys; assert not {heavy}"], check=True)
    assert all(getattr(jobdash, name).__name__ == name for name in jobdash.__all__)


def test_the_executor_gathers_the_calls_of_a_bound_method(cluster, tmp_path):
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def apply(self, x):
            return self.factor * x

    double, triple = Scale(2), Scale(3)
    with cluster.executor(delete_on_success=False) as pool:
        futures = [pool.submit(each.apply, x) for x in (1, 2) for each in (double, triple)]
    assert [future.result() for future in futures] == [2, 3, 4, 6]
    assert len(list((tmp_path / "cluster" / ".jobdash" / "runs").iterdir())) == 2


def test_the_executor_gathers_the_functions_that_a_loop_makes(cluster, tmp_path):
    table = [[os.urandom(50_000)] for _ in range(3)]
    unpicklable = ctypes.pointer(ctypes.c_int())  # Pickling it raises ValueError.

    def closure(row):
        return lambda: ([each is row for each in table], row)

    runs = tmp_path / "cluster" / ".jobdash" / "runs"
    with cluster.executor(delete_on_success=False, per_job=3) as pool:
        rows = [pool.submit(closure(row)) for row in table]
        halves = [pool.submit(lambda n=n: divide(n, 2)) for n in (2, unpicklable, 4)]
        sixths = [pool.submit(functools.partial(divide, n), b=6) for n in (6, 12)]
    assert [each.result() for each in rows] == [
        ([each is row for each in table], row) for row in table
    ]
    assert isinstance(halves.pop(1).exception(), jobdash.UsageError)
    assert [each.result() for each in (*halves, *sixths)] == [1, 2, 1, 2]
    assert len(list(runs.iterdir())) == 3
    sent = (path for path in runs.rglob("*") if path.is_file() and "results" not in path.parts)
    assert [path.name for path in sent if path.stat().st_size > 150_000] == ["function.pkl"]


def test_functions_that_are_too_large_together_go_in_several_runs(cluster, monkeypatch):
    monkeypatch.setattr("jobdash.features.runs.inputs.MAX_BYTES", 30_000)
    with cluster.executor() as pool:
        sizes = [pool.submit(functools.partial(len, bytes(20_000 + n))) for n in range(2)]
    assert [each.result() for each in sizes] == [20_000, 20_001]


def test_only_the_users_own_calls_allow_a_new_login(local, monkeypatch):
    allowed = []
    monkeypatch.setattr("jobdash.cluster.cluster.Cluster.allow_login", lambda _: allowed.append(1))
    local(python=sys.executable)
    with jobdash.connect("c") as cluster:
        with cluster.executor() as pool:
            assert pool.submit(abs, -1).result() == 1
        assert len(allowed) == 1
        cluster.jobs()
        assert len(allowed) == 2


def test_an_executor_keeps_a_run_whose_function_wrote_a_file(cluster):
    def train():
        import pathlib

        pathlib.Path("ckpt.pt").write_text("weights")
        return str(pathlib.Path("ckpt.pt").resolve())

    Path("data").touch()
    with (
        pytest.warns(UserWarning, match="wrote work/ckpt.pt"),
        cluster.executor(upload="data") as pool,
    ):
        saved = pool.submit(train)
    assert Path(saved.result()).read_text() == "weights"


def test_python_hears_what_an_upload_leaves_out_and_can_agree_to_a_large_one(cluster, monkeypatch):
    for name in (".env", "a.csv", "b.tmp"):
        Path(name).write_text("12345")
    monkeypatch.setattr("jobdash.errors.LargeUploadError.LIMIT_BYTES", 4)
    with pytest.raises(jobdash.UsageError, match="set `yes`"):
        cluster.submit("ls -A", upload=".")
    with pytest.warns(UserWarning, match=r"secrets \(\.env\)"):
        run = cluster.submit("ls -A", upload=".", exclude="*.tmp", yes=True)
    assert run.results() == ["a.csv"]


POOLS = """
import concurrent.futures, dataclasses, multiprocessing

FACTOR = None

@dataclasses.dataclass
class Box:
    size: int

def prepare(factor):
    global FACTOR
    FACTOR = factor

def scaled(box):
    return Box(box.size * FACTOR)

def negated(x):
    return -x

def pooled(method, other):
    context = multiprocessing.get_context(method)
    with context.Pool(1, prepare, [3]) as pool:
        (box,) = pool.map(scaled, [Box(2)])
    with concurrent.futures.ProcessPoolExecutor(1, context) as executor:
        return box, type(box) is Box, executor.submit(other, 4).result()
"""
USES_POOLS = """
import jobdash, pools
methods = ["fork", "spawn", "forkserver"]
with jobdash.connect("c") as cluster:
    here = cluster.map(pooled, methods, [pools.negated] * 3, per_job=3)
    beside = cluster.map(pools.pooled, methods, [negated] * 3, per_job=3)
    assert here.results() == [(Box(6), True, -4)] * 3
    assert beside.results() == [(pools.Box(6), True, -4)] * 3
"""


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
def test_a_function_may_use_multiprocessing(remote, here, suite):
    remote("slurm", suite)
    (here / "pools.py").write_text(POOLS)
    (here / "main.py").write_text(POOLS + USES_POOLS)
    done = subprocess.run([sys.executable, "main.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
