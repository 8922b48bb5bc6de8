"""Many refs cost what one does, and each gets the answer that it would get alone."""

import json

import pytest

from jobdash import together
from jobdash.schedulers.commands import Commands
from jobdash.transport.host import Host
from tests.features.runs.places import cli
from tests.support import PATIENCE, until


@pytest.fixture
def cost(monkeypatch):
    """Run a command. Return (its stdout, its round trips, its scheduler queries)."""
    monkeypatch.setattr(together, "_PATIENCE_SECONDS", PATIENCE)
    calls = []

    def count(owner):
        async def counted(self, script, run=owner.run, **options):
            calls.append(owner)
            return await run(self, script, **options)

        monkeypatch.setattr(owner, "run", counted)

    def run(*args):
        calls.clear()
        return cli(*args, status=None).stdout, calls.count(Host), calls.count(Commands)

    count(Host)
    count(Commands)
    return run


def lasting(printed):
    """Return the fields of each printed object that stay the same when Slurm forgets its job."""
    fields = ("ref", "error_line", "exit_code", "stdout", "counts")
    return [[json.loads(line).get(name) for name in fields] for line in printed.splitlines()]


@pytest.mark.long_for("htcondor")
@pytest.mark.parametrize("scheduler", ["slurm", "htcondor"])
def test_ended_jobs(scheduler, account, configure, cost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(c=account.settings(scheduler))
    body = 'echo "ValueError: job $1" >&2; exit 3'
    if scheduler == "slurm":
        ids = [account.sbatch(f"set {number}; {body}", "--mem=20M") for number in range(3)]
        until(lambda: account.sh("sacct -nX -o state").split() == ["FAILED"] * 3)
        account.await_cleanup()
    else:
        cluster = account.condor_submit(body, count=3)
        ids = [f"{cluster}.{number}" for number in range(3)]
        until(lambda: len(account.sh(f"condor_history {cluster} -af ProcId").split()) == 3)
        until(lambda: not account.sh(f"condor_q {cluster} -af ProcId"))
    refs = [f"c:{id}" for id in reversed(ids)]

    assert cost("why", refs[0])[1] == 2
    cli("show", *refs)  # The first poll of a store reads more.
    for command in (("why", "--json"), ("show", "--json"), ("report", "--json"), ("wait",)):
        alone = [cost(*command, ref) for ref in refs]
        printed, trips, queries = cost(*command, *refs)
        assert lasting(printed) == lasting("".join(each[0] for each in alone)), command
        assert trips <= alone[0][1] and queries <= alone[0][2], command

    alone = [cost("fetch", ref, "--to", "alone") for ref in refs]
    assert cost("fetch", *refs, "--to", "together")[1] <= alone[0][1]
    fetched = [
        {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        for folder in ("alone", "together")
    ]
    assert fetched[0] == fetched[1] and b"ValueError: job 1\n" in fetched[1].values()

    unknown = cli("why", refs[0], "c:999999999", refs[1], status=None)
    assert (unknown.stdout, "No job or run 999999999 on c" in unknown.stderr) == ("", True)


def test_the_waiting_jobs_of_another_user_are_not_taken_for_lost(account, new_account, configure):
    configure(c=account.settings("slurm"))
    other = new_account()
    ids = [who.sbatch("true", "--hold") for who in (other, other, account)]
    until(lambda: len(account.sh(f"sacct -nX -o state -j {','.join(ids)}").split()) == 3)
    shown = cli("show", "--json", *(f"c:{id}" for id in ids)).stdout.splitlines()
    assert [json.loads(line)["state"] for line in shown] == ["held"] * 3
