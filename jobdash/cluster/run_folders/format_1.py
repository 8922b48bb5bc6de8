"""Reading from the `job.sh` of a format 1 run what later formats keep in the manifest."""

import re
import shlex
from dataclasses import replace

from jobdash.cluster.run_folders.manifest import FORMAT, Launch, Manifest, StoredRun, WorkKind
from jobdash.model.command import split_command
from jobdash.remote.files import LARGEST_SCRIPT, read_files
from jobdash.transport.shell import Shell

_WORD = r"""((?:'[^']*'|"'"|[^\s'"])+)"""
_SETUP = re.compile(rf"^(?:jd_setup=|eval ){_WORD}", re.MULTILINE)
_FUNCTIONS = re.compile(
    r'\njd_node_temp_dir\(\) \{ echo "(?P<temp>.*?)"; \}\njd_prepare\(\) \{\n(?P<prepare>.*?)\n\}'
    r"\njd_task\(\) \{\n(?P<task>.*)\n\}\njd_collect\(\) \{\s(?P<collect>.*)(?:; |\n)\}\n\n",
    re.DOTALL,
)
_OWN_SCRIPT = '"$jd_run/_code/script"'


async def current_manifest(shell: Shell, run: StoredRun) -> Manifest | None:
    """Return a run's manifest with `launch` and `command`; None if its job.sh is unusable."""
    if run.manifest.launch:
        return run.manifest
    path = f"{run.path}/job.sh"
    file = (await read_files(shell, {path: LARGEST_SCRIPT}, "surrogateescape")).get(path)
    return _upgraded(run.manifest, file.text) if file else None


def _upgraded(manifest: Manifest, job_script: str) -> Manifest | None:
    if not (parts := _FUNCTIONS.search(job_script)):
        return None
    task, arguments = parts["task"], list[str]()
    is_matlab = "jobdash_runner" in task and task.endswith('"$@"')
    fixed = [manifest.summary]
    if manifest.kind is WorkKind.JOB and not is_matlab:
        _, is_script, rest = task.partition(_OWN_SCRIPT)
        if is_script:
            arguments = shlex.split(rest)
        else:
            fixed, arguments = split_command(shlex.split(manifest.about))
        task = task.removesuffix(shlex.join(arguments)).rstrip(" ")
    setup = _SETUP.search(job_script[: parts.end("prepare")])
    after_setup = parts["prepare"].rpartition('/_code/env.sh"')[2].replace("jd_run_setup\n", "")
    launch = Launch(
        task=task,
        arguments=shlex.join(arguments),
        fixed_words=len(fixed),
        is_matlab=is_matlab,
        collect=parts["collect"],
        setup=shlex.split(setup[1])[0] if setup else "",
        node_temp_dir=parts["temp"],
        search_paths=after_setup.strip(),
    )
    return replace(manifest, version=FORMAT, launch=launch, command=(*fixed, *arguments))
