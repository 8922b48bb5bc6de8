"""Mistakes that are caught before the queue."""

from dataclasses import replace

import pytest

from jobdash.cluster.fleet import Fleet
from jobdash.config.models import Config
from jobdash.errors import UsageError
from jobdash.features.runs.checks import check_submissions, explain_refusal
from jobdash.model.resources import Resources
from jobdash.model.tag import Tag
from jobdash.schedulers.slurm.directive_mistakes import directive_mistakes
from jobdash.schedulers.slurm.options import leading_options
from jobdash.schedulers.slurm.survey import Survey
from jobdash.schedulers.submission import RefusedError, Submission
from tests.features.runs.places import cli


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("#SBTACH --gres=gpu:1", "line 2: #SBTACH has no effect. Write #SBATCH."),
        ("#sbatch -p gpu # fast", "line 2: #sbatch has no effect"),
        ("#SBACTH -t 5", "line 2: #SBACTH has no effect"),
        ("#SBATCHH -t 5", "line 2: #SBATCHH has no effect"),
        ("SBATCH -t 5", "line 2: SBATCH has no effect"),
        ("  #SBATCH -t 5", "line 2: an indented #SBATCH has no effect"),
        ("#SBATCH \N{EN DASH}time=5", "line 2: '\N{EN DASH}time=5' is no option"),
        ("#SBATCH -J 'a b", "line 2: a quote is not closed"),
        ("set -e # it's safer\n#SBATCH -t 5\n#SBATCH -c 2 # it's", "lines 3, 4: #SBATCH has no"),
        ("cat <<E\nit's\nE\necho $((1 << 2))\n#SBATCH -t 5", "line 6: #SBATCH has no effect after"),
        (
            "cd\n#SBTACH -t 5",
            "line 3: #SBTACH has no effect. Write #SBATCH, and move it above line 2",
        ),
        ("##SBATCH -t 5\n# SBATCH -t 5\n#!SBATCH -t 5\n#PBS -q a\n#watch -n 1", None),
        ("#sbatch -p gpu job.sh\n#SBATCH -t 5 # short\n\n#SBATCH--mem=1G", None),
        ("sbatch <<-'END'\n#!/bin/sh\n#SBATCH -t 5\n#SBTACH -t 5\n\tEND", None),
        ('echo "#!/bin/sh\n#SBATCH -t 5\n" >next.sh', None),
    ],
)
def test_directives_that_have_no_effect(lines, warning):
    found = directive_mistakes(f"#!/bin/bash\n{lines}\ntrue\n")
    assert [each[: len(warning or "")] for each in found] == ([warning] if warning else [])


SITE = """~~config
AccountingStorageType = accounting_storage/slurmdbd
ClusterName = hpc
JobSubmitPlugins = (null)
~~partitions
PartitionName=main Default=YES MaxTime=01:00:00 TotalNodes=2
PartitionName=theirs AllowGroups=others TotalNodes=2
~~nodes
main|2|8|1000|(null)
theirs|2|8|9000|(null)
~~rerouting
~~qos
normal||
~~associations
hpc|lab|lab||normal|
"""


@pytest.mark.parametrize(
    ("options", "old", "new", "certain"),
    [
        ("-t 61", "", "", [True]),
        ("-t 61", "(null)\n~~part", "lua\n~~part", [False]),
        ("-t 61", "~~rerouting\n", "~~rerouting\n#!\n", [False]),
        ("-t 61", "normal||\n", "normal|PartitionTimeLimit|\n", []),
        ("-t 61", "hpc|lab|lab||normal|\n", "", [False]),
        ("-t 61", "~~qos", "~~variables\nSBATCH_PARTITION=theirs\n~~qos", []),
        ("-t 61 --reservation=ours", "", "", [False]),
        ("--mem=2G", "", "", [True]),
        ("--mem=2G", "main|2", "main|1", [False]),
        ("--mem=2G", "|1000|", "|1|", []),
        ("-p hidden", "ClusterName", "PrivateData = partitions\nClusterName", [False]),
    ],
)
def test_a_site_that_may_let_the_job_run_gets_no_refusal(options, old, new, certain):
    found = Survey(SITE.replace(old, new)).objections(leading_options(options.split())[0])
    assert [each.certain for each in found] == certain
    assert not any("theirs" in each.text for each in found)


@pytest.fixture
async def connect():
    fleets = []

    async def make(account, scheduler, **more):
        fleets.append(Fleet(Config(clusters={"c": account.config(scheduler, **more)})))
        return (await fleets[-1].cluster("c")).context

    yield make
    for fleet in fleets:
        await fleet.close()


def submission(context, *options, script=None, **resources):
    return Submission(
        name="r",
        tag=Tag(),
        script="/bin/true",
        indices=[0],
        workdir="/tmp",
        log_prefix="/tmp/log",
        options=options,
        resources=Resources(**resources),
        user_script=context.scheduler.submitter.adopt(script, options),
    )


async def said(context, *options, script=None, **resources):
    asked = submission(context, *options, script=script, **resources)
    try:
        return " ".join(await check_submissions(context, [asked], script, "job"))
    except UsageError as error:
        return str(error)


NEVER = {
    "-p gpus": "There is no partition 'gpus'. Did you mean 'gpu'?",
    "-p zzz": "The partitions are: batch, short, parked, gpu.",
    "--mem=500G": "500 GB of memory, and the largest node of partition batch has 15.6 GB of memory",
    "--mem-per-cpu=1G -c 16": "It asks for 16 GB of memory",
    "-c 49": "It asks for 49 CPUs, and the largest node of partition batch has 48 CPUs",
    "-N 1 -n 49": "It asks for 49 CPUs",
    "-n 129": "It asks for 129 CPUs, and partition batch has 128",
    "-N 4": "It asks for 4 nodes, and partition batch has 3",
    "--gpus=h100:2": "The GPU models there are: a100, v100.",
    "--gpus=A100:1": "The GPU models there are: a100, v100.",
    "--gres=gpu:17": "the largest node of partition batch has 16 GPUs",
    "--gpus=25": "It asks for 25 GPUs, and partition batch has 24",
    "--gres=gpu:v100:1 -c 40": "the largest node of partition batch with 1 v100 GPU has 32 CPUs",
    "-p short --gres=gpu": "It would fit with --partition batch (or gpu).",
    "-A lap": "Did you mean 'lab'?",
    "-q zzz": "You may use: capped, metered, normal, scavenger, urgent.",
}
WAIT_FOR_EVER = {
    "-p short -t 2:00:00": "It asks for 2h; partition short allows 10m. It would fit with",
    "-p short,gpu -t 1-1": "It would fit with --partition batch.",
    "-q capped -t 61": "QOS capped allows 1h",
    "-q capped -t 5 --gpus=3": "QOS capped allows 2 for each user",
}
FINE = (
    *("-p secret", "-p short,gpu -t 60", "-p short -t 60 --time-min=10", "-p short -t 10:00"),
    *("--mem=16000", "--mem=0", "-c 48", "-n 100", "-N 1-3 -n 100", "-N 1 -n 60 -O", "--gpus=20"),
    *("-N 2 --gres=gpu:8", "-n 20 --gpus-per-task=1", "-A LAB"),
    *("-n 2 --mem-per-cpu=10G", "-q capped -t 60 -c 8", "-N 3 -n 1 -p short"),
)


async def test_slurm_agrees_with_each_verdict(account, connect):
    context = await connect(account, "slurm")
    trials = (f"sbatch --test-only {each} --wrap true 2>&-; echo $?" for each in (*NEVER, *FINE))
    statuses = dict(zip((*NEVER, *FINE), account.sh("\n".join(trials)).split(), strict=True))
    assert statuses == dict.fromkeys(NEVER, "1") | dict.fromkeys(FINE, "0")
    for options, words in (NEVER | WAIT_FOR_EVER).items():
        answer = await said(context, options)
        assert answer.startswith("The job can never start on c.") and words in answer, options
    assert "may not start on c. Partition parked is down" in await said(context, partition="parked")
    before = context.shell.host.round_trips
    assert {options: await said(context, options) for options in FINE} == dict.fromkeys(FINE, "")
    assert context.shell.host.round_trips == before


async def test_a_refusal_gets_its_remedy(slurm_account, connect):
    context = await connect(slurm_account, "slurm")
    for option, remedy in (("-p shrt", "Did you mean 'short'?"), ("--tme=5", "mean '--time'?")):
        asked = [submission(context, option)]
        with pytest.raises(RefusedError) as refusal:
            await context.scheduler.submitter.submit(asked)
        explained = str(await explain_refusal(context, asked, refusal.value))
        assert explained.startswith("Slurm refused") and explained.endswith(remedy)
    assert "partition short allows 10m" in await said(context, "-p short -t 11")


async def test_the_site_is_asked_only_when_it_must_be(account, connect):
    context = await connect(account, "slurm", setup="PATH=$HOME/bin:$PATH")
    account.sh("mkdir -p bin")
    account.write("bin/sinfo", "#!/bin/sh\n/usr/bin/sinfo \"$@\" | sed 's/|16000|/|1000|/'\n")
    await context.shell.account()
    before = context.shell.host.round_trips
    # A request that names nothing needs only the reservations, and those only once.
    for _ in range(2):
        assert await said(context, "--requeue") == ""
        assert context.shell.host.round_trips == before + 1
    assert "has 1 GB of memory" in await said(context, "--mem=2G")
    account.sh("rm bin/sinfo")
    assert await said(context, "--mem=2G") == ""
    account.write("bin/scontrol", "#!/bin/sh\nexit 1\n")
    assert await said(context, "--mem=500G") == ""


async def test_a_pool_only_warns(account, connect):
    context = await connect(account, "htcondor")
    file = "executable = /bin/true\n{}\nqueue\n".format
    for options, script, resources, words in (
        ((), None, {"cpus": 25}, "25 CPUs, and the largest machine has 24 CPUs"),
        (
            ("request_memory = 9 GB",),
            None,
            {},
            "9 GB of memory, and the largest machine has 7.8 GB",
        ),
        ((), None, {"gpus": 1, "gpu_model": "h100"}, "The GPU models there are: a100, "),
        ((), file("RequestGPUs = 13"), {}, "the largest machine has 12 GPUs"),
    ):
        answer = await said(context, *options, script=script, **resources)
        assert answer.startswith("The job may not start on c.") and words in answer
    before = context.shell.host.round_trips
    assert await said(context, gpus=2, gpu_model="a100", cpus=24) == ""
    assert await said(context, script=file("request_cpus = 99"), cpus=2) == ""
    assert await said(context, script=file("universe = local\nrequest_cpus = 99")) == ""
    assert await said(context, script=file("request_memory = 99999 * $(share)")) == ""
    batch_script = "\ufeff#!/bin/sh\r\n#SBATCH -t 5\r\ntrue\r\n"
    assert "job, line 2: #SBATCH has no effect" in await said(context, script=batch_script)
    assert context.shell.host.round_trips == before


async def test_a_repeated_map_does_not_ask_for_the_array_limit_again(account, connect):
    trips = []
    for _ in range(2):
        context = await connect(account, "slurm")
        await context.shell.account()
        await context.scheduler.submitter.split(replace(submission(context), indices=range(5)))
        trips.append(context.shell.host.round_trips)
    assert trips == [1, 0]


def test_the_command_line_refuses_and_leaves_nothing(remote, here):
    place = remote("slurm")
    (here / "job.sh").write_text("#!/bin/sh\n#SBATCH -p short\n#SBTACH -c 2\ntrue\n")
    assert "job.sh, line 3: #SBTACH" in place.submit("--dry-run", "job.sh").output
    for flags in (["--time=2h"], ["--time=2h", "--dry-run"]):
        assert "partition short allows 10m" in place.submit(*flags, "job.sh", status=2).stderr
    assert "mean '--time'?" in place.submit("--option=--tme=5", "job.sh", status=1).stderr
    assert not place.folder().exists()
    assert "parked is down" in place.submit("--partition=parked", "job.sh").stderr


@pytest.mark.parametrize("kind", ["slurm", "transfer"])
@pytest.mark.parametrize(
    ("flags", "advice"), [([], "--upload data/x.csv"), (["--project"], 'shared = ["data"]')]
)
def test_why_names_the_file_that_stayed_here(remote, here, kind, flags, advice):
    place = remote(kind)
    (here / "data").mkdir()
    (here / "data" / "x.csv").touch()
    (here / ".gitignore").write_text("data\n")
    (here / "job.sh").write_text('#!/bin/sh\ncat "$PWD/data/x.csv"\n')
    place.submit(*flags, "job.sh")
    cli("wait", "c:r", status=1)
    said = " ".join(cli("why", "c:r", status=None).stdout.split())
    assert "data/x.csv is on this machine, but was not sent" in said and advice in said
    assert ("jobdash restart c:r --edited" in said) == bool(flags)
