"""A dev job over a slow link, beside the habit that it replaces: `ssh` and `srun --overlap`."""

import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from tests.bench.launching import (
    FILES,
    FRESH,
    KEPT,
    ROUND_TRIP_SECONDS,
    clean_account,
    edit_one_line,
    kept_login,
    kept_master,
    make_project,
)
from tests.bench.programs import JOBDASH, JOBDASH_COMMAND, distant_ssh_config
from tests.bench.terminal import Terminal

COPY_MIB = 50


def measure(results, repeats):
    """The three take turns, and all enter the same job and the same tmux."""
    account = clean_account("rejoiner")
    host = f"{account.user}@{account.alias}"
    with (
        distant_ssh_config(account, ROUND_TRIP_SECONDS) as ssh_config,
        tempfile.TemporaryDirectory() as folder,
        kept_login(account, ssh_config) as environment,
        kept_master(account, ssh_config, f"{folder}/socket") as over_master,
    ):
        project = make_project(Path(folder, "mlp"), FILES)
        large = Path(folder, "large")
        large.write_bytes(os.urandom(COPY_MIB * 2**20))

        def run(*command):
            began = time.perf_counter()
            subprocess.run(command, cwd=project, env=environment, capture_output=True, check=True)
            return time.perf_counter() - began

        def until_prompt(script):
            command = ("sh", "-c", f"cd {project} && {script}")
            with Terminal(command, environment) as terminal:
                shown = terminal.wait_for(lambda screen: f"{account.user}@n1" in screen.text)
                terminal.press("\x02d")
                terminal.wait_for_exit()
                return shown - terminal.started

        dev = shlex.join([JOBDASH_COMMAND, "dev"])
        until_prompt(dev)
        run("sh", "-c", f"{JOBDASH_COMMAND} ssh-config hpc:dev-mlp >{folder}/job.config")
        into_job = ("ssh", "-F", f"{folder}/job.config")
        srun = f"srun --overlap --jobid {account.sh('squeue --me -h -o %i')}"
        tmux = f"tmux -S {account.sh('cat .jobdash/runs/dev-mlp/_state/dev')}/tmux attach -d"
        sides = {
            JOBDASH: (into_job, "jobdash-hpc-dev-mlp"),
            KEPT: (over_master, host),
            FRESH: (("ssh", "-F", ssh_config), host),
        }

        def rsync(ssh, source, target):
            return ["rsync", "-a", "--exclude=.git", "-e", shlex.join(ssh), source, target]

        run(*rsync(over_master, "./", f"{host}:mlp/"))
        for _ in range(repeats):
            for name, (ssh, target) in sides.items():
                if name == JOBDASH:
                    rejoin = send_and_rejoin = dev
                    command = "true"
                else:
                    rejoin = shlex.join([*ssh, "-t", host, f"{srun} --pty {tmux}"])
                    send_and_rejoin = f"{shlex.join(rsync(ssh, './', f'{host}:mlp/'))} && {rejoin}"
                    command = f"{srun} true"
                edit_one_line(project)
                results.add("edit and rejoin", FILES, name, until_prompt(send_and_rejoin))
                results.add("rejoin", FILES, name, until_prompt(rejoin))
                results.add("command in job", FILES, name, run(*ssh, target, command))
                results.add("copy", FILES, name, run(*rsync(ssh, large, f"{target}:large")))
                account.sh("rm large")
    account.sh("scancel --me; rm -rf mlp .jobdash")
