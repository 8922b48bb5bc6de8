"""Each rung of the restart ladder, counting how often each task really runs."""

import pytest

from jobdash.model.actions import Action, Result
from jobdash.model.job import Cause, State
from jobdash.model.resources import Resources
from jobdash.model.units import MIB
from tests.schedulers.slurm.bench import Bench
from tests.support import eventually

SWEEP = """\
#SBATCH --mem-per-cpu=50
#SBATCH -o 'sweep %a.log'
task=$SLURM_ARRAY_TASK_ID
echo $task >>ran
echo "$task of $SLURM_ARRAY_TASK_COUNT $1 $2 $LABEL $SLURM_MEM_PER_CPU" >>saw
[ $((task % 3)) != 0 ] || [ -e fixed$task ]
"""


def failed(jobs):
    return sorted((job for job in jobs.values() if job.broken), key=lambda job: job.index)


async def succeeded(bench, *ids):
    return await bench.when(lambda job: job.state is State.COMPLETED, *ids)


@pytest.mark.long_for("bookworm")
async def test_a_requeue_keeps_everything_and_frees_the_dependant_at_the_end(bench):
    await bench.write(
        "sweep.sh", f"#!/bin/bash\n{SWEEP}srun true && [ -e fixed$task -o $task = 2 ]"
    )
    array = await bench.sh("LABEL=mine sbatch --parsable --array=2,3,6 sweep.sh 'a b' c")
    after = await bench.sbatch("cp ran collected", f"--dependency=afterok:{array}")
    three, six = failed(await bench.ended(array))
    await bench.when(lambda job: job.cause is Cause.DEPENDENCY, after)
    # The date does not show the edit, as when `mv` puts another version in the file's place.
    await bench.sh("touch fixed3 fixed6; echo '#' >>sweep.sh; touch -d yesterday sweep.sh")

    step = await bench.plan(three)
    assert (step.method, step.doubt, step.overwrites_logs) == ("requeue", None, True)
    assert "has changed since" in step.caveats[0]
    more = Resources(memory_bytes=200 * MIB, time_limit_seconds=420, cpus=2)
    assert await bench.take(step, more) == [three.id]
    assert (await bench.jobs(after))[after].cause is Cause.DEPENDENCY
    await bench.take(await bench.plan(six))

    await succeeded(bench, after)
    again = (await succeeded(bench, three.id))[three.id]
    assert (again.memory_bytes, again.time_limit_seconds, again.cpus) == (200 * MIB, 420, 2)
    assert bench.counts("collected") == {"2": 1, "3": 2, "6": 2}
    assert "3 of 3 a b c mine 100" in bench.lines("saw")


@pytest.mark.slow
async def test_long_after_the_controller_has_forgotten(new_account, hosts):
    bench = Bench(new_account("bookworm"), hosts)  # Its accounting stores no script.
    await bench.not_on_20_11("keeps no command line")
    options = ("--array=1-9%4", "-J", "my sweep", "--export=ALL,LABEL=set", "--nice=7", "-t9")
    array = await bench.sbatch(SWEEP, *options, name="my sweep.sh", arguments=["x", "y"])
    after = await bench.sbatch("cp ran collected", f"--dependency=afterok:{array}")
    wrapped = await bench.sh("""sbatch --parsable --wrap 'echo "a  b" >>wrapped; false' -J wr""")
    vague = await bench.sbatch('echo "$@" $RATE; exit 1', name="vague.sh", arguments=["a b"])
    edited = await bench.sbatch("exit 1", name="edited.sh")
    deleted = await bench.sbatch("echo >>saved; exit 1", name="deleted.sh")
    await bench.sh("mkdir -p runs/one")
    moved = await bench.sbatch("exit 1", f"--chdir={bench.account.home}/runs/one", name="moved.sh")
    jobs = await bench.ended(array, wrapped, vague, edited, deleted, moved)
    saved = {deleted: await bench.slurm.details.perishable_script(jobs[deleted])}
    planned_early = await bench.plan(jobs[f"{array}_9"])
    await bench.sh("rm deleted.sh; touch fixed6 fixed9")
    jobs = await bench.forgotten(array, wrapped, vague, edited, deleted, moved)
    await bench.write("other.sh", "#!/bin/bash\nexit 2\n")
    await bench.sh("touch -d yesterday other.sh; mv other.sh edited.sh")

    step = await bench.plan(jobs[moved])
    assert step.method == f"resubmit the file {bench.account.home}/moved.sh"
    assert "may be another file" in step.doubt
    doubt = (await bench.plan(jobs[vague])).doubt
    assert "[a] [b]" in doubt and "$RATE" in doubt
    step = await bench.plan(jobs[edited])
    assert "edited.sh has changed" in step.doubt and step.edited.doubt is None
    assert not (await bench.slurm.details.script(jobs[edited], None)).exact
    assert "deleted.sh is gone" in (await bench.plan(jobs[deleted])).refusal
    step = await bench.plan(jobs[deleted], saved=saved)
    assert (step.method, step.overwrites_logs) == ("resubmit the saved script", False)
    others = await bench.take(step)
    step = await bench.plan(jobs[wrapped])
    assert "--wrap ends" in step.doubt
    others += await bench.take(step)

    assert planned_early.method == "requeue"
    (ninth,) = await bench.take(planned_early)
    step = await bench.plan(jobs[f"{array}_3"], jobs[f"{array}_6"])
    assert (step.doubt, step.overwrites_logs) == (None, True)
    assert step.method == f"resubmit the file {bench.account.home}/my sweep.sh"
    third, sixth = await bench.take(step, Resources(memory_bytes=80 * MIB))
    second = await bench.ended(third, sixth, ninth, *others)
    new = second[third]
    assert (new.state, new.origin, new.group, new.index) == (State.FAILED, f"{array}_3", array, 3)
    assert (new.name, new.time_limit_seconds) == ("my sweep", 540)
    assert "Nice=7" in await bench.sh(f"scontrol show job {third}")
    assert (len(bench.lines("saved")), bench.lines("wrapped")) == (2, ["a  b", "a  b"])
    assert not bench.lines("collected")

    await bench.sh("touch fixed3")
    (last,) = await bench.take(await bench.plan((await bench.forgotten(new.batch))[third]))
    assert (await succeeded(bench, last))[last].origin == f"{array}_3"
    await succeeded(bench, after)
    assert bench.counts("collected") == dict.fromkeys("124578", 1) | {"3": 3, "6": 2, "9": 2}
    assert bench.counts("saw")["3 of 9 x y set 80"] == 2


@pytest.mark.slow
async def test_the_script_that_accounting_stores(new_account, hosts):
    bench = Bench(new_account(), hosts)
    array = await bench.sbatch(SWEEP, "--array=2-3", "--export=LABEL=set")
    await bench.sh("rm job.sh")
    (job,) = failed(await bench.forgotten(array))
    await bench.sh("touch fixed3")
    step = await bench.plan(job)
    assert (step.method, step.doubt) == ("resubmit the script stored in accounting", None)
    await succeeded(bench, *await bench.take(step))
    assert bench.counts("saw")["3 of 2   set 50"] == 2


async def test_a_thousand_cancelled_tasks_are_one_submission(bench):
    body = "#SBATCH --hold --mem=70\n#SBATCH --array=1-3000:3%10\ntrue"
    array = await bench.sbatch(body, "-p", "parked")
    await eventually(lambda: bench.sh(f"sacct -n -j {array}"), every=1)
    await bench.slurm.control.act(Action.CANCEL, await bench.slurm.queue.lookup([array]))
    jobs = await bench.when(lambda job: job.state is State.CANCELLED, array)
    step = await bench.plan(*jobs.values())
    await bench.not_on_20_11("keeps no command line")
    assert step.doubt is None
    (batch,) = await bench.take(step)
    (new,) = await bench.slurm.queue.lookup([batch])
    assert (new.state, new.count, new.group) == (State.PENDING, 1000, array)
    assert (new.memory_bytes, new.partition) == (70 * MIB, "parked")
    assert "ArrayTaskThrottle=10" in await bench.sh(f"scontrol show job {batch}")


async def test_a_script_in_another_language_keeps_its_array_count(newest):
    await newest.write(
        "job.py",
        "#!/usr/bin/env python3\n#SBATCH --array=0-2 --no-requeue\nimport os\n"
        "print(os.environ['SLURM_ARRAY_TASK_COUNT'], file=open('saw', 'a'))\n"
        "raise SystemExit(os.environ['SLURM_ARRAY_TASK_ID'] == '1')\n",
    )
    (job,) = failed(await newest.ended(await newest.sh("sbatch --parsable job.py")))
    await newest.ended(*await newest.take(await newest.plan(job)))
    assert newest.lines("saw") == ["3"] * 4


async def test_each_task_of_a_corresponding_array_goes_on_by_itself(bench):
    body = "[ $SLURM_ARRAY_TASK_ID = 1 -o -e fixed$SLURM_ARRAY_TASK_ID ]"
    first = await bench.sbatch(body, "--array=1-3", "--no-requeue")
    second = await bench.sbatch("true", "--array=1-3", f"-daftercorr:{first}", name="next.sh")
    two, _ = failed(await bench.ended(first))
    await succeeded(bench, f"{second}_1")
    await bench.sh("touch fixed2")
    await bench.take(await bench.plan(two))
    await succeeded(bench, f"{second}_2")
    assert (await bench.jobs(f"{second}_3"))[f"{second}_3"].state is State.PENDING


async def test_a_dependant_of_an_array_that_is_still_under_way(bench):
    await bench.not_on_20_11("lets no user move one waiting task to another partition")
    body = "echo $SLURM_ARRAY_TASK_ID >>ran; [ $SLURM_ARRAY_TASK_ID != 1 -o -e fixed ]"
    array = await bench.sbatch(body, "--array=1-4", "--no-requeue", "-p", "parked")
    after = await bench.sbatch("cp ran collected", f"-dafterok:{array}", name="next.sh")
    await bench.unpark(f"{array}_1")
    (one,) = failed(await bench.ended(f"{array}_1"))
    await bench.sh("touch fixed")
    await succeeded(bench, *await bench.take(await bench.plan(one)))
    assert (await bench.jobs(after))[after].state is State.PENDING
    await bench.unpark(f"{array}_[2-4]")
    await succeeded(bench, after)
    assert bench.counts("collected") == {"1": 2, "2": 1, "3": 1, "4": 1}


async def test_a_requeue_whose_new_request_is_refused_stays_on_hold(newest):
    (job,) = (await newest.ended(await newest.sbatch("exit 1"))).values()
    step = await newest.plan(job)
    (outcome,) = await newest.run(step, Resources(partition="none"))
    assert outcome.result is Result.UNKNOWN and "Invalid partition" in outcome.message
    assert (await newest.jobs(job.id))[job.id].state is State.HELD


async def test_a_plan_waits_for_a_record_that_accounting_does_not_have_yet(bench):
    await bench.not_on_20_11("does not record the command line")
    late = await bench.shimmed("sacct", 'mkdir asked-once 2>/dev/null || exec $real "$@"')
    id = await bench.sbatch("exit 1", "--no-requeue", "--nice=7")

    async def failed():
        return [
            job for job in await late.queue.current() if job.id == id and job.state is State.FAILED
        ]

    (step,) = await late.restarter.plan_steps(await eventually(failed), {})
    assert step.doubt is None
    (new,) = await bench.take(step)
    assert await bench.sh(f"scontrol -o show job {new} | grep -o ' Nice=[0-9]*'") == "Nice=7"
