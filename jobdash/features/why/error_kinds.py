"""Classifying error messages and giving advice, by the first matching pattern in a table."""

import re
from enum import StrEnum
from typing import NamedTuple


class ErrorKind(StrEnum):
    """The broad kind of an error, as `error_kind` in the JSON of `why`."""

    MEMORY = "memory"
    GPU_MEMORY = "gpu_memory"
    DISK = "disk"
    MISSING = "missing"
    PERMISSION = "permission"
    CRASH = "crash"
    OTHER = "other"


class Category(NamedTuple):
    """A pattern for error messages, with their kind and the advice to give."""

    kind: ErrorKind
    pattern: str = ""
    sample: str = ""
    advice: str | None = None
    more_memory: bool = False
    """Whether asking the scheduler for more memory is enough to fix the error."""


MEMORY, GPU_MEMORY, DISK, MISSING, PERMISSION, CRASH, OTHER = ErrorKind
SHORTAGES = (MEMORY, GPU_MEMORY, DISK)

# ruff: noqa: E501
# fmt: off
CATEGORIES = (
    Category(GPU_MEMORY, r"(?:cuda|hip|gpu|cupy|device|vram|torch\.)\w*.{0,40}out.?of.?memory"
            r"|out of (?:gpu|device) memory|out.?of.?memory.{0,30}(?:device|gpu|cuda)"
            r"|cudaErrorMemoryAlloc|CU\w+_STATUS_ALLOC_FAILED|RESOURCE_?EXHAUSTED|OOM when alloc",
            "torch.OutOfMemoryError: CUDA out of memory.",
            "The GPU's memory is full, and a larger memory request does not add to it. Use a "
            "smaller batch or model, or a GPU with more memory."),
    Category(MEMORY, r"java heap space|GC overhead limit", "OutOfMemoryError: Java heap space",
            "Java's own limit was reached. Raise -Xmx, and ask for a little more memory than that."),
    Category(MEMORY, r"could not reserve enough space", "Could not reserve enough space for heap",
            "Java's -Xmx is more than the job may have. Lower it, or ask for more memory.", True),
    Category(MEMORY, r"JavaScript heap", "Allocation failed - JavaScript heap out of memory",
            "Node's own limit was reached. Raise --max-old-space-size, and the request with it."),
    Category(MEMORY, r"vector memory (?:limit|exhausted)", "vector memory limit of 16 Gb reached",
            "R's own limit was reached. Raise R_MAX_VSIZE, and the request with it."),
    Category(MEMORY, r"maximum array size", "array exceeds maximum array size preference",
            "MATLAB limits an array to the node's memory. Use a larger node, or a smaller array.",
            True),
    Category(MEMORY, r"out.?of.?memory|MemoryError|bad_alloc|oom.kill|memory (?:limit|exhausted)"
            r"|(?:cannot|can't|could not|couldn't|unable to|failed to) (?:re)?allocate"
            r"(?! resources)|(?:not enough|insufficient) (?:\w+ )?memory|memory allocation"
            r"|alloc\w*(?:\(\))? fail|increase (?:the )?memory|allocation would exceed",
            "Error: cannot allocate vector of size 26.8 Gb", None, True),
    Category(DISK, r"quota exceeded|exceeded.{0,20}quota|EDQUOT", "Disk quota exceeded",
            "Your disk quota is used up, in bytes or in number of files. Make room, or write "
            "elsewhere."),
    Category(DISK, r"no space left|ENOSPC|disk (?:is )?full|not enough (?:free )?(?:disk )?space",
            "No space left on device",
            "A disk is full: the work folder's, or the node's /tmp. Make room, or write elsewhere."),
    Category(DISK, r"file size limit|file too large", "File size limit exceeded",
            "A file grew past the limit on its size: see `ulimit -f`."),
    Category(PERMISSION, r"permission ?(?:denied|error)|not permitted|EACCES|access ?(?:is )?denied"
            r"|read-only file system|not executable", "mkdir: cannot create directory: Permission denied"),
    Category(CRASH, r"illegal instruction|SIGILL", "Illegal instruction",
            "It may have been built for a newer CPU than this node has."),
    Category(CRASH, r"(?-i:\bKilled\b)|SIGKILL|BrokenProcessPool|TerminatedWorker|exited unexpectedly",
            "line 4: 7465 Killed python3 a.py",
            "A process was killed from outside. Lack of memory is the usual reason."),
    Category(CRASH, r"segmentation|segfault|SIG(?:SEGV|BUS|FPE|ABRT)|bus error|floating.point exce"
            r"|core dumped|(?-i:\bAborted\b)|assertion [`'].* failed|double free|stack smashing"
            r"|(?:free|malloc|realloc|munmap_chunk)\(\): |corrupted (?:size|double|top)|Sanitizer"
            r"|^Crashed|with signal (?:6|7|8|11)\b|buffer overflow detected|overflowed its stack", "Segmentation fault"),
    # A name that the program's own code lacks is a mistake in it, and nothing to install or copy.
    Category(OTHER, r"object .{1,80} not found|^KeyError|^AttributeError|^NameError"
            r"|(?:entry|keyword|patchField) .{0,60}(?:not found|undefined)|find patchField|column.{0,60}(?:not found|n't exist|not exist)",
            "Error: object 'dat' not found"),
    Category(MISSING, r"no ?such ?(?:file|table|dir)|not ?found|no module named|no package called"
            r"|(?:cannot|can't|could not|couldn't|unable to|fail(?:ed)? to) (?:find|locate|access|open|read file"
            r"|stat|import|load such|change working)|(?:does not|doesn't) exist|ENOENT|ImportError"
            r"|undefined (?:reference|symbol|function)|' undefined|unrecognized function|NoClassDef"
            r"|not a git repo|no rule to make|missing ?(?:input|output|file)|are unknown|not installed"
            r"|no [\w ]{1,30} found|bad interpreter|(?:could not|cannot) be (?:opened|found)|error (?:on open|opening)"
            r"|requires .{1,50} Toolbox",
            "gmx: command not found"),
)
# fmt: on


def categorize(message: str) -> Category:
    """Return the first category whose pattern is in an error message."""
    matching = (each for each in CATEGORIES if re.search(each.pattern, message, re.IGNORECASE))
    return next(matching, Category(OTHER))
