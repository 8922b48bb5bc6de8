"""Work for the managers that `install-tools --long` adds. Each function starts it and returns."""

from tests.cluster.managers.workloads import in_background
from tests.support import until

# The back end is the one for Slurm in Cromwell's manual.
CROMWELL_CONFIG = '''\
include required(classpath("application"))
workflow-options.workflow-failure-mode = ContinueWhilePossible
docker.hash-lookup.enabled = false
backend.default = slurm
backend.providers.slurm {
  actor-factory = "cromwell.backend.impl.sfs.config.ConfigBackendLifecycleActorFactory"
  config {
    submit = """
      sbatch -J ${job_name} -D ${cwd} -o ${out} -e ${err} -t 10 --mem=100M \\
        --wrap "/bin/bash ${script}"
    """
    kill = "scancel ${job_id}"
    check-alive = "squeue -j ${job_id}"
    job-id-regex = "Submitted batch job (\\\\d+).*"
    script-epilogue = ""
  }
}
'''

SAMPLE_WDL = """\
version 1.0
workflow sample {
  input { Int number }
  call align { input: number = number }
}
task align {
  input { Int number }
  command <<<
    [ ~{number} != 1 ] || { sleep 1; echo "KeyError: chr9" >&2; exit 1; }
  >>>
}
"""

MAIN_WDL = """\
version 1.0
import "sample.wdl"
workflow main {
  scatter (number in range(3)) { call sample.sample { input: number = number } }
  call flaky
  call tolerant
}
task flaky {
  command <<< [ "${PWD#*/attempt-2}" != "$PWD" ] || exit 2 >>>
  runtime { maxRetries: 1 }
}
task tolerant {
  command <<< exit 3 >>>
  runtime { continueOnReturnCode: [0, 3] }
}
"""

PARSL = """\
import sys
import parsl
from parsl.config import Config
from parsl.executors import HighThroughputExecutor
from parsl.providers import CondorProvider, SlurmProvider

@parsl.python_app
def work(outlast):
    import os, time
    if outlast and not os.path.exists("begun"):
        open("begun", "w")
        time.sleep(600)

case = sys.argv[2]
start = "exit 9" if case == "broken" else "PATH=/opt/long-tools/bin:/usr/bin"
if sys.argv[1] == "slurm":
    provider = SlurmProvider(exclusive=False, mem_per_node=1, walltime="0:10:00", worker_init=start)
else:
    provider = CondorProvider(mem_per_slot=1, max_blocks=1, worker_init=start + "\\n", project="1")
pool = HighThroughputExecutor(
    address="127.0.0.1", max_workers_per_node=1, heartbeat_period=3, heartbeat_threshold=20,
    provider=provider,
)
provider.__class__.status_polling_interval = 2
with parsl.load(Config(retries=2, strategy_period=2, executors=[pool])):
    work(case == "outlast").result()
"""


def cromwell(account):
    account.sh("mkdir calls")
    for name, text in {"slurm.conf": CROMWELL_CONFIG, "main.wdl": MAIN_WDL}.items():
        account.write(f"calls/{name}", text)
    account.write("calls/sample.wdl", SAMPLE_WDL)
    java = "-Dconfig.file=slurm.conf -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    in_background(account, "calls", f"cromwell {java} run main.wdl", tools="/opt/cromwell")


def parsl(account, scheduler, case):
    """The case is `good`, `broken` (no worker starts) or `outlast` (the first try never ends)."""
    account.sh("mkdir -p pool")
    account.write("pool/run.py", PARSL)
    in_background(account, "pool", f"python run.py {scheduler} {case}", tools="/opt/long-tools")


def three_parsl_launches(account):
    """One whose worker fails, a good one, and one whose first worker reaches its time limit.

    The last is still running on return. Returns the id of that worker.
    """
    for case in ("broken", "good"):
        parsl(account, "slurm", case)
        until(account.path("pool/ended").exists)
    parsl(account, "slurm", "outlast")
    until(account.path("pool/begun").exists)
    worker = account.sh("squeue --me -h -t R -o %i")
    account.sh(f"scontrol update JobId={worker} TimeLimit=1")
    return worker
