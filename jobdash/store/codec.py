"""Encoding jobs as JSON records.

A record's first line lists the fields that differ from job to job. Its second holds the other
fields that are set. Thousands of jobs tend to share that line, so it is built and parsed once.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from sys import intern
from typing import Any

from jobdash.model.copying import BLANK, changed
from jobdash.model.job import NO_EXTRA, Cause, Job, State
from jobdash.model.tag import find_tag
from jobdash.store.migrations import pad_record

_OWN = (
    *("id", "batch", "origin", "index", "submitted", "started", "ended", "stdout", "stderr"),
    *("arguments", "label"),
)
_DEFAULTS = {field.name: field.default for field in fields(Job) if field.name != "cluster"}
_DEFAULTS["extra"] = NO_EXTRA
_SHARED = {name: default for name, default in _DEFAULTS.items() if name not in _OWN}
_own_of, _shared_of = attrgetter(*_OWN), attrgetter(*_SHARED)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(job: Job) -> str:
    return next(with_records([job]))[1]


def decode(record: str, cluster: str) -> Job:
    """Decode a job in any format version, as the restart logs on a cluster keep old formats."""
    return decode_current(pad_record(record), cluster)


def with_records(jobs: Iterable[Job]) -> Iterator[tuple[Job, str]]:
    """Yield (job, its JSON encoding) for each job."""
    for shared, alike in groupby(jobs, _shared_of):
        second = _second_line(shared)
        yield from ((job, f"{_to_json(_own_of(job))}\n{second}") for job in alike)


def _second_line(values: tuple[Any, ...]) -> str:
    named = zip(_SHARED, values, strict=True)
    record = {name: value for name, value in named if value != _SHARED[name]}
    if "spans" in record:
        record["spans"] = [(span.start, span.stop, span.step) for span in record["spans"]]
    if "tag" in record:
        record["tag"] = str(record["tag"])
    if "extra" in record:
        record["extra"] = dict(record["extra"])
    return _to_json(record)


def decode_current(record: str, cluster: str) -> Job:
    """Decode a record in the store's current format."""
    first, _, second = record.partition("\n")
    own, shared = json.loads(first), _shared(second, cluster)
    # A later jobdash may add fields at the end.
    id, batch, origin, index, submitted, started, ended, out, err, arguments, label, *_ = own
    # Equal strings share one object, to save memory.
    return changed(
        shared,
        id=id,
        batch=id if batch == id else batch,
        origin=id if origin == id else origin,
        index=index,
        submitted=submitted,
        started=started,
        ended=ended,
        stdout=out,
        stderr=out if err == out else err,
        # A record that `pad_record` has padded may hold these two in its second line.
        arguments=shared.arguments if arguments is None else arguments,
        label=shared.label if label is None else label,
    )


@lru_cache(maxsize=256)
def _shared(text: str, cluster: str) -> Job:
    """Decode a record's second line, which many jobs share, into a job with only those fields."""
    record = {
        name: intern(value) if isinstance(value, str) else value
        for name, value in json.loads(text).items()
        if name in _DEFAULTS
    }
    record["state"] = State(record["state"])
    if "cause" in record:
        record["cause"] = Cause(record["cause"])
    if "spans" in record:
        record["spans"] = tuple(range(*span) for span in record["spans"])
    if "after" in record:
        record["after"] = tuple(record["after"])
    if "tag" in record:
        record["tag"] = find_tag(record["tag"])
    return changed(BLANK, cluster=cluster, **record)
