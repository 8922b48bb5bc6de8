"""Job churn with seeded faults, then an audit. It stops the daemons of its testbed."""

import asyncio
import gc
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

import click

from jobdash.cluster.fleet import Fleet
from jobdash.cluster.poller import Poller
from jobdash.config.models import Config
from jobdash.errors import UnreachableError
from jobdash.features.logs.follower import MultiFollower
from jobdash.features.logs.reader import logs_of
from jobdash.features.notify.events import ClusterView, Notice
from jobdash.model.job import ENDED, Stream
from jobdash.model.spans import indices_in
from jobdash.monitor.monitor import Monitor
from tests.faults.trouble import Wrappers, as_root
from tests.relay import Relay
from tests.soak import records
from tests.soak.churn import Churn
from tests.soak.company import Company
from tests.soak.mischief import Mischief
from tests.soak.watch import MISHAP, Watch
from tests.support import Account, eventually
from tests.transport.rig import SshConfig, Sshd, local_processes_naming
from tests.webhook import Webhook

CLUSTERS = {"slurm": "asyncssh", "htcondor": "openssh"}
COUNTER = "n=0; until [ -e stop ]; do echo line $((n += 1)); sleep 0.5; done"
OVER = ("completed", "failed", "cancelled", "held")
SETTLE_SECONDS = 600
MOST_GROWTH = 1.15
STARTED = time.monotonic()


def say(text):
    print(f"{(time.monotonic() - STARTED) / 60:5.1f} min  {text}", flush=True)


class Witness:
    """Notes everything that the table ever claimed."""

    def __init__(self):
        self.problems = []
        self.endings = {}
        self.failed_views = 0
        self.series = set()
        self._origins = {}

    def see(self, view):
        if isinstance(view, Notice) and MISHAP.search(view.text):
            self._note(view.text)
        if not isinstance(view, ClusterView):
            return
        if MISHAP.search(view.error or ""):
            self._note(view.error)
        self.series |= {job.series for job in view.jobs if job.series}
        self.failed_views += bool(view.error)
        # A task that has been restarted may be part of a waiting range.
        origins = {job.origin: (job.family, job.index) for job in view.jobs if not job.spans}
        waiting = {(job.family, index) for job in view.jobs for index in indices_in(job.spans)}
        before = self._origins.get(view.name, {})
        if gone := [each for each in before.keys() - origins.keys() if before[each] not in waiting]:
            self._note(f"rows left the table of {view.name}: {sorted(gone)}")
        self._origins[view.name] = origins
        for job in view.jobs:
            if job.state in ENDED:
                self.endings.setdefault((view.name, job.id), set()).add(job.state)

    def _note(self, problem):
        self.problems.append(problem)
        say(problem)


def count_polls():
    """Return a counter of the monitor's polls of schedulers: its own, and those it replayed."""
    counts, poll = Counter(), Poller._poll

    def counted(self, on_change, shared=None):
        counts["replayed" if shared else "own"] += self.context.scheduler.queue.metered
        return poll(self, on_change, shared)

    Poller._poll = counted
    return counts


async def follow(cluster, id, received):
    feed = None
    while True:
        with suppress(UnreachableError):
            if feed is None:
                fresh = MultiFollower(logs_of(cluster), Stream.STDOUT, may_peek=False)
                await fresh.track((await cluster.select(id)).jobs)
                feed = fresh
            async for _, update in feed.updates():
                received.extend(update.data)
        await asyncio.sleep(1)


def sessions_of(account):
    """Processes that came in by SSH, as opposed to the jobs' own."""
    script = f"for pid in $(pgrep -u {account.user}); do"
    script += " grep -qz ^SSH_CONNECTION= /proc/$pid/environ &&"
    script += " ! grep -qzE '^(SLURM_JOB_ID|_CONDOR_SLOT)=' /proc/$pid/environ &&"
    script += " ps -o args= -p $pid; done 2>/dev/null; :"
    return as_root(script).splitlines()


def resident_mebibytes(pid):
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


async def measure(monitor, watch, account, samples, every):
    while True:
        await asyncio.sleep(every)
        gc.collect()
        for who, pid in (("monitor", os.getpid()), ("watch", watch.process.pid)):
            samples[who].append(resident_mebibytes(pid) if watch.process.poll() is None else 0)
        say(
            f"{samples['monitor'][-1]:.1f} MiB, {len(gc.get_objects()):,} objects, "
            f"{len(os.listdir('/proc/self/fd'))} files, {len(asyncio.all_tasks())} tasks, "
            f"{sum(len(view.jobs) for view in monitor.views.values())} rows, "
            f"{len(await asyncio.to_thread(sessions_of, account))} remote processes; "
            f"watch: {samples['watch'][-1]:.1f} MiB"
        )


def differences(view, truth, restarted):
    """A restarted job may have given its row to a new attempt."""
    table = {job.id: str(job.state) for job in view.jobs}
    ids = [id for id in table.keys() | truth.keys() if id in table or id not in restarted]
    pairs = {id: (table.get(id), id in truth and truth[id].state) for id in sorted(ids)}
    found = [f"{view.name}:{id} shows {a}, is {b}" for id, (a, b) in pairs.items() if a != b]
    return found + [f"{view.name} is stale"] * view.stale


async def settle(account, monitor, watch, company, restarted):
    """Until the jobs are over and all is right, with no refresh: it has to come right by itself."""
    deadline = time.monotonic() + SETTLE_SECONDS
    for turn in count(1):
        await asyncio.sleep(10)
        try:
            truths = {n: await asyncio.to_thread(getattr(records, n), account) for n in CLUSTERS}
        except AssertionError:  # A daemon that has just come back may still turn a query away.
            if time.monotonic() > deadline:
                raise
            continue
        found = watch.problems(truths, restarted) + company.problems(truths, restarted)
        for name, truth in truths.items():
            found += differences(monitor.views[name], truth, restarted)
            found += [f"{name}:{id} is {r.state}" for id, r in truth.items() if r.state not in OVER]
        if not found or time.monotonic() > deadline:
            break
        if turn % 6 == 0:
            say(f"waiting for {len(found)} things to settle, such as: {found[0]}")
    return truths, found


def audit(account, truths, churns, witness):
    found, ousted = [], Counter()
    for (name, id), seen in witness.endings.items():
        record = truths[name].get(id)
        if not record or seen - {record.state, *["failed"] * record.has_failed}:
            found.append(f"{name}:{id} was shown as {sorted(seen)}, is {record}")
    for name, truth in truths.items():
        for record in truth.values():
            ousted[record.label] += record.ousted
        times = sum(record.ousted for record in truth.values())
        found += [f"nothing was preempted on {name}"] * (not times)
        states = dict(Counter(record.state for record in truth.values()))
        say(f"{name}: {len(truth)} records {states}, {times} preemptions")
        say(f"{name}: {dict(sorted(churns[name].done.items()))}")
        for message, times in churns[name].refusals.most_common():
            say(f"{name}: refused {times} times: {message}")
    nodes = Counter(record.nodes for record in truths["slurm"].values())
    say(f"nodes: {dict(nodes)}; {len(witness.series)} loops were folded into series")
    found += [f"no job ran on {node}" for node in ("n1", "n2", "n3") if not nodes[node]]
    allowed = {label: most for each in churns.values() for label, most in each.most_ends.items()}
    for task, times in records.times_run(account).items():
        label = task.partition(".")[0]
        if times > allowed[label] + ousted[label]:
            found.append(f"{task} ran {times} times")
    return found


async def soak(account, clusters, watch, company, mischief, folder, minutes, seed):
    await eventually(lambda: watch.log.read_text().count(": connected") >= len(clusters))
    log = account.path("work/slurm-counter/counter.log")
    counter = account.sbatch(COUNTER, "--output=counter.log", "--chdir=work/slurm-counter")
    await eventually(log.exists)
    polls = count_polls()
    witness, stop, received, samples = Witness(), asyncio.Event(), bytearray(), defaultdict(list)
    async with Fleet(Config(clusters=clusters)) as fleet, asyncio.TaskGroup() as tasks:
        monitor = Monitor(fleet, witness.see)
        churns = {
            name: Churn(account, monitor, name, random.Random(f"{seed} {name}"), folder / name)
            for name in CLUSTERS
        }
        endless = [
            tasks.create_task(monitor.run()),
            tasks.create_task(follow(await fleet.cluster("slurm"), counter, received)),
            tasks.create_task(measure(monitor, watch, account, samples, minutes * 3)),
        ]
        await eventually(lambda: not any(view.stale for view in monitor.views.values()))
        asyncio.get_running_loop().call_later(minutes * 60, stop.set)
        await asyncio.gather(
            mischief.run(stop, say),
            company.run(monitor, counter, stop),
            *(each.run(stop) for each in churns.values()),
        )
        log.with_name("stop").touch()
        restarted = {id for each in churns.values() for id in each.restarted}
        truths, problems = await settle(account, monitor, watch, company, restarted)
        try:
            await eventually(lambda: received == log.read_bytes())
        except AssertionError:
            problems.append("the followed log differs from the file")
        for task in endless:
            task.cancel()
    problems += audit(account, truths, churns, witness) + witness.problems
    say(f"the monitor's polls: {dict(polls)}")
    problems += ["the processes shared no polls"] * (not polls["replayed"])
    say(f"log: {received.count(b'line')} lines followed of {log.read_text().count('line')} written")
    say(f"watch: { {channel: len(lines) for channel, lines in watch.told.items()} } lines")
    say(f"faults: {dict(mischief.done)}; {witness.failed_views} views showed an error")
    for who, sizes in samples.items():
        # By a quarter of the way, the code that loads on first use has loaded.
        early, late = sizes[len(sizes) // 4], sizes[-1]
        say(f"memory of {who}: {early:.1f} MiB a quarter of the way in, {late:.1f} MiB at the end")
        problems += [f"the memory of {who} grew"] * (late > early * MOST_GROWTH)
    return problems


def strays(account, ssh, relay):
    for _ in range(360):
        found = [f"remote process: {each}" for each in sessions_of(account)]
        found += [f"local process: {each}" for each in local_processes_naming(ssh.path.parent)]
        found += ["open connection"] * relay.open_connections
        if not found:
            break
        time.sleep(0.5)
    say(f"strays: {len(found)} processes or connections left, of {relay.accepted} connections made")
    return found


@click.command(help=__doc__)
@click.option("--minutes", default=60.0, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(minutes, seed):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    account = Account.create("trixie")
    account.sh("mkdir -p ends work/slurm-counter")
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    say(f"seed {seed}, {minutes:g} minutes, as {account.user}, in {folder}")
    os.environ.update(dict.fromkeys(("XDG_STATE_HOME", "XDG_CACHE_HOME", "TMPDIR"), str(folder)))
    tempfile.tempdir = str(folder)
    with Sshd() as server, Relay(server.port) as relay, Webhook() as webhook:
        ssh = SshConfig(folder)
        clusters = {
            name: ssh.add(name, account, Port=relay.port) | {"scheduler": name, "transport": how}
            for name, how in CLUSTERS.items()
        }
        mischief = Mischief(relay, server, Wrappers(account), random.Random(seed))
        watch = Watch(clusters, webhook, folder)
        company = Company(clusters, folder, random.Random(f"{seed} company"))
        try:
            problems = asyncio.run(
                soak(account, clusters, watch, company, mischief, folder, minutes, seed)
            )
        finally:
            company.stop()
            say(f"other processes: {dict(company.done)}")
            status = watch.stop()
            account.clear_queues()
        problems += [f"watch ended with status {status}"] * bool(status)
        problems += strays(account, ssh, relay)
    if not problems:
        shutil.rmtree(folder)
    for problem in problems:
        say(f"PROBLEM: {problem}")
    say(f"FAILED with {len(problems)} problems" if problems else "PASSED")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
