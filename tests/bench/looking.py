"""Looking at a sweep's files and logs over a slow link, beside `ssh` with `ls`, `cat` or `grep`."""

import subprocess
import tempfile
import time

from tests.bench.launching import (
    FRESH,
    KEPT,
    ROUND_TRIP_SECONDS,
    clean_account,
    kept_login,
    kept_master,
)
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, distant_ssh_config
from tests.bench.terminal import Terminal
from tests.support import until

TASKS, LARGE_MIB = 200, 50
_TASK = """n=$SLURM_ARRAY_TASK_ID; mkdir -p out/$n
printf 'step,value\\n1,%s\\n' $n >out/$n/table.csv
seq -f "step %g val_loss=0.$((n + 100))" 2000; [ $n != 7 ] || echo NaN"""


def measure(results, repeats):
    """The three take turns. The habit is given the paths, which jobdash has to find."""
    account = clean_account("looker")
    host = f"{account.user}@{account.alias}"
    account.sh(f"mkdir sweep; head -c {LARGE_MIB}M /dev/urandom >sweep/large")
    account.sh("touch -d yesterday sweep/large")
    options = (f"--array=1-{TASKS}", "--mem=50M", "-J", "sweep", "-D", f"{account.home}/sweep")
    id = account.sbatch(_TASK, *options)
    until(lambda: not account.sh("squeue --me -h"), timeout=900)
    questions = {
        "files": (("files", f"hpc:{id}"), "ls -l sweep"),
        "cat": (("cat", f"hpc:{id}_7", "out/7/table.csv"), "cat sweep/out/7/table.csv"),
        "large cat": (("cat", f"hpc:{id}_7", "large"), "cat sweep/large"),
        "grep": (("logs", f"hpc:{id}", "--grep", "NaN"), f"grep NaN sweep/slurm-{id}_*.out"),
    }
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as environment,
        kept_master(account, ssh_config, f"{folder}/socket") as over_master,
    ):
        for _ in range(repeats):
            for figure, (words, habit) in questions.items():
                commands = {
                    JOBDASH: (JOBDASH_COMMAND, *words),
                    KEPT: (*over_master, host, habit),
                    FRESH: ("ssh", "-F", ssh_config, host, habit),
                }
                for name, command in commands.items():
                    began = time.perf_counter()
                    subprocess.run(command, env=environment, capture_output=True, check=True)
                    results.add(figure, TASKS, name, time.perf_counter() - began)
            _measure_keys(results, id, environment)
    account.sh("rm -rf sweep")


def _measure_keys(results, id, environment):
    steps = (
        ("ranking key", "M", "val_loss  ━"),
        ("files key", "O", "1 row, 2 columns"),
        (None, "q", "val_loss  ━"),
        (None, "q", "? help"),
        (None, "\x06NaN", "NaN"),
        ("search key", "\r", f"1 line in 1 of {TASKS}"),
    )
    with Terminal((JOBDASH_COMMAND, f"hpc:{id}"), environment) as terminal:
        terminal.wait_for(lambda screen: "best val_loss" in screen.text)
        for figure, keys, text in steps:
            pressed = terminal.press(keys)
            shown = terminal.wait_for(lambda screen, text=text: text in screen.text)
            if figure:
                results.add(figure, TASKS, JOBDASH, shown - pressed)
