"""Turning the ads of finished jobs back into a submit description."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence

from jobdash.schedulers.htcondor.ads import Ad, expression, split, string
from jobdash.schedulers.htcondor.condor_submit import literal, quoted_words, words
from jobdash.schedulers.htcondor.parse import TIME_LIMITS

CUSTOM = "JobdashCustom"
"""The job attribute that lists the user's `+Name` attributes, for a later restart to copy."""
_COMMANDS = {
    "Cmd": "executable",
    "Iwd": "initialdir",
    "In": "input",
    "Out": "output",
    "Err": "error",
    "UserLog": "log",
    "UserLogUseXML": "log_xml",
    "JobBatchName": "batch_name",
    "ShouldTransferFiles": "should_transfer_files",
    "WhenToTransferOutput": "when_to_transfer_output",
    "TransferExecutable": "transfer_executable",
    "TransferInput": "transfer_input_files",
    "PreserveRelativePaths": "preserve_relative_paths",
    "OutputDestination": "output_destination",
    "StreamOut": "stream_output",
    "StreamErr": "stream_error",
    "ContainerImage": "container_image",
    "DockerImage": "docker_image",
    "AcctGroup": "accounting_group",
    "AcctGroupUser": "accounting_group_user",
    "JobPrio": "priority",
    "NotifyUser": "notify_user",
    "x509userproxy": "x509userproxy",
    "TransferContainer": "transfer_container",
    "DAGManNodesLog": "dagman_log",
    "JobMachineAttrs": "job_machine_attrs",
}
# Attributes that are copied as they are: those that other submit commands set, and those that
# large sites ask their users to set.
_COPIED = re.compile(
    "|".join(
        (
            r"Request(?!ed).+|Require.+|Rank|Periodic.+|OnExit.+|ConcurrencyLimits|.*KillSig.*",
            r"JobMaxRetries|JobSuccessExitCode|SuccessCheckpointExitCode|TransferCheckpoint",
            r"JobNotification|JobMaxVacateTime|JobDescription|MaxTransfer(In|Out)putMB|GPUsM(in|ax).+",
            r"OAuthServicesNeeded|SendCredential|ScitokensFile|DelegateJobGSI.+|EC2.+|AWSRegion",
            r"TransferPlugins|RetryRequest.+|TransformOn.+|TransformBody_.+|(Dont)?Encrypt.+",
            r"Container(TargetDir|ServiceNames)|.+_ContainerPort|CheckpointDestination",
            r"Docker(NetworkType|PullPolicy|OverrideEntrypoint|SendCredentials|CredsDir)",
            r"JobLeaseDuration|MaxJobRetirementTime|CoreSize|StackSize|NiceUser|KeepClaimIdle",
            r"NextJobStartDelay|EmailAttributes|JobAdInformationAttrs|JobMachineAttrsHistoryLength",
            r"Want(IOProxy|JobNetworking|RemoteIO|TransferPluginMethods)",
            r"EraseOutputAndErrorOnRestart|JobManifest.+",
            r"ProjectName|JobFlavour|JobDurationCategory|SingularityImage|GPUJobLength",
            r"Want(Flocking|Glidein|GPULab|GracefulRemoval|FTOnCheckpoint|OS)",
            *TIME_LIMITS,
        )
    ),
    re.IGNORECASE,
)
_CUSTOM_LINE = re.compile(r"^[ \t]*(?:\+|MY\.)([A-Za-z_]\w*)[ \t]*=", re.I | re.M | re.A)


def custom_names(submit_file: str) -> set[str]:
    """Return the `+Name` attributes that a submit file sets. An ad does not show which they are."""
    return set(_CUSTOM_LINE.findall(submit_file))


def settings(
    ad: Ad, custom: Collection[str] = (), env: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Return the submit commands for one job. Raise UsageError if a value cannot be written."""
    lines = {}
    for attribute, command in _COMMANDS.items():
        value = ad.get(attribute)
        if value not in (None, "", "/dev/null"):
            lines[command] = literal(value if isinstance(value, str) else json.dumps(value))
    lines |= _container(ad, lines)
    if "Arguments" in ad:
        lines["arguments"] = quoted_words(ad.text("Arguments"))
    elif ad.text("Args"):
        lines["arguments"] = literal(ad.text("Args").replace('"', '\\"'))
    if ad.text("Environment"):
        lines["environment"] = quoted_words(ad.text("Environment"))
    elif ad.text("Env"):
        lines["environment"] = literal(ad.text("Env"))
    if env:
        # Of two values for one name, the later counts.
        old = split(ad.text("Environment")) or filter(None, ad.text("Env").split(";"))
        lines["environment"] = words([*old, *map("=".join, env.items())])
    if "TransferOutput" in ad:
        lines["transfer_output_files"] = literal(ad.text("TransferOutput")) or '""'
    if ad.text("TransferOutputRemaps"):
        lines["transfer_output_remaps"] = literal(f'"{ad.text("TransferOutputRemaps")}"')
    own = {name.lower() for name in (*custom, *ad.text(CUSTOM).split())}
    carried = [name for name in ad if name.lower() in own and not name.startswith("Jobdash")]
    for name in (*filter(_COPIED.fullmatch, ad), *carried):
        lines[_key(name)] = literal(_classad(ad[name]))
    if carried:
        lines[f"MY.{CUSTOM}"] = f'"{" ".join(carried)}"'
    return lines


def _container(ad: Ad, lines: Mapping[str, str]) -> dict[str, str]:
    """Return the commands that restore a container job's image.

    condor_submit cuts a transferred image's path to its base name, and adds it to the inputs.
    """
    image, inputs = ad.text("ContainerImage"), ad.text("TransferInput").split(",")
    if not (image or ad.text("DockerImage")):
        return {}
    # Up to 23.9, an absolute path would be taken to lie inside the image.
    changes = {"transfer_executable": lines.get("transfer_executable", "true")}
    if ad.get("WantDocker"):
        changes["universe"] = "docker"
    sent = [
        path for path in inputs if posixpath.basename(path.strip().rstrip("/")) == image.rstrip("/")
    ]
    if image and sent:
        inputs.remove(sent[-1])
        changes["container_image"] = literal(ad.text("ContainerImageFullPath") or sent[-1].strip())
        changes["transfer_input_files"] = literal(",".join(inputs))
    return changes


def arguments(ad: Ad) -> tuple[str, ...]:
    return tuple(split(ad.text("Arguments")) if "Arguments" in ad else ad.text("Args").split())


def with_own_logs(lines: Mapping[str, str], cluster: str) -> dict[str, str]:
    """Return the submit lines with `$(Cluster)` in the log names, so that old logs are spared.

    `cluster` is the old ClusterId. With 12, `log/a.12.out` becomes `log/a.$(Cluster).out`.
    """
    changed = dict(lines)
    for command in lines.keys() & {"output", "error"}:
        folder, slash, name = lines[command].rpartition("/")
        name, found = re.subn(rf"(?<=\D){cluster}(?=\.\d|\D*$)", "$(Cluster)", name, count=1)
        stem, suffix = posixpath.splitext(name)
        changed[command] = folder + slash + (name if found else f"{stem}.$(Cluster){suffix}")
    return changed


def not_on(machines: str) -> str:
    """Return a requirement that excludes these comma-separated hosts (short or full names)."""
    names = '{TARGET.Machine, split(TARGET.Machine, ".")[0]}'
    return " && ".join(f"!member({string(name)}, {names})" for name in machines.split(","))


def with_values(lines: Mapping[str, str], values: Mapping[str, int | str]) -> dict[str, str]:
    """Return the submit lines with these job attributes set. Names are case-insensitive."""
    changed = {_key(name): str(value) for name, value in values.items()}
    replaced = {key.lower() for key in changed}
    return {key: value for key, value in lines.items() if key.lower() not in replaced} | changed


def describe(jobs: Sequence[Mapping[str, str]]) -> str:
    """Return one submit file for the jobs, each given as its submit lines.

    A value that differs between jobs becomes a macro that is looked up by `$(Process)`.
    """
    lines = []
    for number, key in enumerate(dict.fromkeys(key for job in jobs for key in job)):
        absent = "undefined" if key.startswith("MY.") else ""
        values = [job.get(key, absent) for job in jobs]
        if len(set(values)) == 1:
            lines.append(f"{key} = {values[0]}")
        else:
            lines += [f"jobdash_{number}_{proc} = {value}" for proc, value in enumerate(values)]
            lines.append(f"{key} = $(jobdash_{number}_$(Process))")
    return "\n".join([*lines, f"queue {len(jobs)}\n"])


def _key(attribute: str) -> str:
    """Return the submit file key that sets an attribute: `MY.Name`, or like `request_cpus`.

    The second form is for CPUs, GPUs, memory and disk, where the first would cause a warning.
    """
    standard = re.fullmatch(r"request(cpus|gpus|memory|disk)", attribute.lower())
    return f"request_{standard[1]}" if standard else f"MY.{attribute}"


def _classad(value: object) -> str:
    """Write a value as a ClassAd for a submit file, where a backslash escapes only a quote."""
    if isinstance(value, str):
        if code := expression(value):
            return code.replace("\\\\", "\\")
        return '"' + value.replace('"', '\\"') + '"'
    if isinstance(value, list):
        return "{" + ", ".join(map(_classad, value)) + "}"
    if isinstance(value, dict):
        return "[" + "; ".join(f"{name} = {_classad(each)}" for name, each in value.items()) + "]"
    return "undefined" if value is None else json.dumps(value)
