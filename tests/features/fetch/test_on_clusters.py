"""The real command, through the real sshd."""

import asyncio
import filecmp
from pathlib import Path

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.features.fetch import fetcher
from jobdash.features.fetch.planner import plan_fetch
from tests.relay import Relay
from tests.support import jobdash, until
from tests.transport.rig import PORT, SshConfig, Sshd

BIG = "head -c 20000000 /dev/urandom >big.bin"


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.long_for("bookworm")
def test_a_repaired_job_comes_home_with_both_attempts(slurm_account, configure, tmp_path):
    account = slurm_account
    configure(hpc=account.settings("slurm"))
    account.sh("touch -d yesterday thesis.tex")
    job = account.sbatch(
        "if mkdir out 2>&-; then echo first; date >out/early; date >.cache-file; exit 1; fi\n"
        "echo second; date >out/late; (umask 777; date >secret)",
        "--output=job.out",
    )
    jobdash("wait", job, "--retries", 1)
    assert jobdash("logs", job, "--attempt", 1).stdout == "first\n"
    done = jobdash("fetch", job, "--exclude", "*.sh", cwd=tmp_path, status=1)
    assert "skipped secret: Cannot open: Permission denied" in done.stderr
    folder = Path(done.stdout.strip())
    assert folder == tmp_path / "jobdash-results" / f"hpc-{job}"
    (kept,) = names_in(folder) - {"job.out", "out/early", "out/late"}
    assert [(folder / name).read_text() for name in (kept, "job.out")] == ["first\n", "second\n"]


def test_transferred_outputs_and_a_cut_link(account, configure, tmp_path):
    job = account.condor_submit(
        f"echo done; {BIG}; mkdir sub; echo 1 >sub/old.txt",
        "should_transfer_files = YES",
        "transfer_output_files = big.bin, sub",
    )
    until(lambda: "Job terminated" in account.sh("cat events.log"))
    account.sh("touch -d yesterday sub/old.txt")
    to = tmp_path / "to"
    fetch = ("fetch", job, "--to", to, "--exclude", "job.s*")
    with Relay(PORT) as relay:
        settings = SshConfig(tmp_path).add("pool", account, Port=relay.port)
        configure(pool=settings | {"scheduler": "htcondor"})
        assert "19.1 MB  big.bin" in jobdash(*fetch, "--dry-run").stdout
        assert not to.exists()
        relay.cut_after(5_000_000)
        assert "the next fetch brings the rest" in jobdash(*fetch, status=3).stderr
        assert not any("big" in name or "part" in name for name in names_in(to))
        jobdash(*fetch)
    assert names_in(to) == {"big.bin", "sub/old.txt", "events.log", f"out.{job}.0", f"err.{job}.0"}
    assert filecmp.cmp(to / "big.bin", account.path("big.bin"), shallow=False)


async def test_other_commands_get_a_turn_on_a_server_with_one_session(account, tmp_path):
    job = account.sbatch(BIG, "--wait")
    with Sshd("MaxSessions 1") as sshd:
        settings = SshConfig(tmp_path).add("hpc", account, Port=sshd.port)
        async with Fleet(Config(clusters={"hpc": settings | {"scheduler": "slurm"}})) as fleet:
            cluster, selection = await fleet.resolve(job)
            plan = await plan_fetch(cluster, selection, to=tmp_path / "to")
            fetching = asyncio.create_task(fetcher.fetch(cluster, plan))
            turns = 0
            while not fetching.done():
                await cluster.context.shell.run("true")
                turns += any((tmp_path / "to").glob("*.part"))
            assert (await fetching).ok
    assert turns >= 2
    assert filecmp.cmp(tmp_path / "to/big.bin", account.path("big.bin"), shallow=False)


def test_a_last_file_and_a_numbered_folder_come_home(account, configure):
    configure(hpc=account.settings("slurm"))
    account.sh("mkdir other work")
    other = account.sbatch("true", "--wait", "--chdir=other")
    # As a file server whose clock is ahead would stamp it.
    body = f"mkdir run-{other}; date >run-{other}/model; touch -d '+10 seconds' final.pt"
    job = account.sbatch(body, "--wait", "--chdir=work")
    jobdash("wait", job)
    listed = jobdash("fetch", job, "--dry-run").stdout
    assert f"run-{other}/model" in listed and "final.pt" in listed


def test_a_file_that_shrinks_on_the_way_is_not_kept(account, configure, tmp_path):
    name = "t=12: résultat.bin"
    account.sh("mkdir bin work")
    shrink = f'{{ head -c 70000; truncate -s 9 "$HOME/work/{name}"; cat; }}'
    account.write("bin/tar", f'#!/bin/sh\n/usr/bin/tar "$@" | {shrink}\n')
    configure(hpc=account.settings("slurm", setup="export PATH=$HOME/bin:$PATH"))
    job = account.sbatch(f"{BIG}; mv big.bin '{name}'", "--wait", "--chdir=work", "-o/dev/null")
    said = jobdash("fetch", job, "--to", tmp_path / "to", status=1).stderr
    assert "changed while it was being fetched" in said and not names_in(tmp_path / "to")
