"""Jobs as JSON, leaving out what is not known."""

import json
from dataclasses import MISSING, fields
from sys import intern

from jobdash.model.job import Cause, Job, State
from jobdash.model.tag import find_tag

_DEFAULTS = {field.name: field.default for field in fields(Job)}
_SHARED = ("name", "user", "native_state", "reason", "summary", "partition", "account", "workdir")


def encode(job: Job) -> str:
    record = {
        name: value
        for name, default in _DEFAULTS.items()
        if (value := getattr(job, name)) != default or default is MISSING
    }
    del record["cluster"]
    if job.spans:
        record["spans"] = [(span.start, span.stop, span.step) for span in job.spans]
    if job.tag:
        record["tag"] = str(job.tag)
    if job.extra is not None:
        record["extra"] = dict(job.extra)
    return json.dumps(record, separators=(",", ":"))


def decode(text: str, cluster: str) -> Job:
    record = json.loads(text)
    record["state"] = State(record["state"])
    for name in _SHARED:
        if name in record:
            record[name] = intern(record[name])
    if "cause" in record:
        record["cause"] = Cause(record["cause"])
    if "spans" in record:
        record["spans"] = tuple(range(*span) for span in record["spans"])
    if "tag" in record:
        record["tag"] = find_tag(record["tag"])
    return Job(cluster=cluster, **record)
