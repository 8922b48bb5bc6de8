"""Parsing the named numbers in one line of a log, such as `loss=0.41` or `Total force  0.02`."""

import re
from functools import lru_cache

from jobdash.features.logs.names import COUNTERS, FAMILIAR, SPLIT, direction, is_held_out, name_for

_VALUE = (
    r"[-+]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,3})?|[-+]?(?i:nan|inf(?:inity)?)"
)
_FIGURE = re.compile(
    r"(?<![\w/.@-])(?P<word>[A-Za-z][\w/.@-]{0,39}+)"
    r"(?P<brackets>(?: ?[\[(][^\[\]()=:,]{1,16}+[])]){0,2})"
    r"(?:(?P<sign>['\"\]]? {0,60}+[=:] {0,70}+)['\"]?(?:(?:tensor|np\.float\d\d|Array)\()?\[?"
    r"|(?P<gap>\]? {1,70}+(?:(?:is|of) {1,12})?)\[?)"
    rf"(?P<value>{_VALUE})(?![\w-]|,\d{{3}}\b|[.:]\d|%\|)(?P<of> ?/ ?\d)?"
)
_SPLIT_WORD = re.compile(rf"(?<![\w/.=-])({SPLIT.pattern})(?![\w/=-]|\.\w)")
_QUALIFIER = re.compile(r"['\"\[({*]*([A-Za-z+][\w.+/-]{0,19})")
_MOST_QUALIFIERS = 3
_MOST_WORDS_IN_A_TABLE = 8
# A name does not reach back past these: parts of a sentence, log levels, and the last value's unit.
_NOT_QUALIFIERS = re.compile(
    r"(?i:the|with|and|at|for|is|in|on|to|after|current|info|debug|warning|root|done|finished"
    r"|completed?|[mn]?s|secs?|seconds|nm|ry|ev|\w+/s|s/\w+|samples|batches|steps|nan|inf|set|\+)"
)
_AVERAGE = re.compile(r"(?<![a-z])(?:average|avg)_")
_STATISTICS = ("min", "max", "mean", "average", "avg", "std")
_NOT_METRICS = re.compile(
    r"pid|line|rank|local_rank|exitcode|errno|jobid|port|task|tasks|cuda|code|status|.*\.[a-z]\w*"
)

_V = f"({_VALUE})"
_REWORDINGS = (
    # Any table with a name and a value in each row
    ("|", rf"^\| +([A-Za-z][^|]{{0,40}})\| +{_V} +\|$", r"\1= \2"),
    ("│", rf"^│ +([A-Za-z][^│]{{0,40}})│ +{_V} +│$", r"\1= \2"),
    # PyTorch's tutorials
    ("ccuracy of", rf"[Aa]ccuracy of .{{0,40}} test images: {_V}", r"test_accuracy=\1"),
    ("%)", rf"((?i:acc|accuracy):?) +\d+ ?/ ?\d+ \({_V}%\)", r"\1 \2"),
    ("op ", r"\b([Tt]op) (\d) ", r"\1\2 "),
    # OpenFOAM
    ("Solving for", rf"Solving for ([\w.]+), Initial residual = {_V}.*", r"\1 residual = \2"),
    ("continuity", rf"^time step continuity.* local = {_V}.*", r"continuity_error=\1"),
    # CP2K, whose table of SCF steps has words among its numbers
    (
        " 0.",
        rf"^ +\d+ [A-Z].{{5,14}} 0\.\d+E.\d+ +\d+\.\d +{_V} +{_V} +\S+$",
        r"scf_convergence=\1 total_energy=\2",
    ),
    (" OT LS ", rf"^ +\d+ OT LS +\S+ +\d+\.\d +{_V}$", r"total_energy=\1"),
    ("FORCE_EVAL", r"Total FORCE_EVAL \( \w+ \) energy \S+", "total energy:"),
    ("Step number", "Step number", "step"),
    ("STEP NUMBER", "STEP NUMBER", "step"),
    # Quantum ESPRESSO, whose "accuracy" is better when lower
    ("scf accuracy", r"estimated scf accuracy +<", "scf_error ="),
    # GROMACS and LAMMPS
    ("Performance:", rf"^Performance: +{_V}(?: +{_VALUE}$| ns/day.*)", r"ns_per_day=\1"),
)
"""Lines that are read in other words: a text that they contain, a pattern, and its replacement."""


def metrics_in(line: str) -> dict[str, float]:
    """Return a line's figures by name. `x=3` may have any name; `loss 0.4` needs a familiar one."""
    for clue, pattern, wording in _REWORDINGS:
        if clue in line:
            line = re.sub(pattern, wording, line, count=1)
    found: dict[str, float] = {}
    split, end = "", 0
    for match in _FIGURE.finditer(line):
        word, brackets, sign, gap, value, of = match.groups()
        before, end = line[end : match.start()], match.end()
        words, splits = _words_ending(before), _SPLIT_WORD.findall(before)
        if splits:
            # `Test set: loss 0.4` gives test_loss, but a bar that is labelled `train` adds nothing.
            split = splits[-1].lower() if is_held_out(splits[-1]) else ""
        name = _name_of(words, word, brackets, sign or gap, is_first=not found)
        if name is None or (of and name not in COUNTERS):
            continue
        if (words or split) and direction(name):
            own = SPLIT.fullmatch(re.split("[_/]", name)[0])
            if own and words and splits and own[0] != "best":
                split = own[0]  # `train loss 0.4 acc 0.9` gives train_acc.
            elif split and not own and not is_held_out(name):
                name = f"{split}_{name}"
            if words and (shorter := _AVERAGE.sub("", name)) not in found:
                name = shorter
        elif name in _STATISTICS and (subject := _subject(line)):
            name = f"{subject}_{name}"
        if name in found and name not in COUNTERS:
            name = f"{name}_{1 + sum(each.startswith(name) for each in found)}"
        found[name] = float(value)
    return found


def _words_ending(text: str) -> tuple[str, ...]:
    """Return the words, with single spaces between them, that come just before a name."""
    if not text.endswith(" ") or not (text[-2:-1].isalnum() or text.endswith((". ", "+ "))):
        return ()
    kept: list[str] = []
    for word in reversed(text[:-1].split(" ")[-_MOST_WORDS_IN_A_TABLE:]):
        if not (match := _QUALIFIER.fullmatch(word)):
            break
        kept.insert(0, match[1])
        if match.start(1):
            break
    return tuple(kept)


@lru_cache(maxsize=1024)  # Saves a tenth of the time that a log's metrics take to parse.
def _name_of(
    words: tuple[str, ...], word: str, brackets: str, joint: str, *, is_first: bool
) -> str | None:
    """Return a figure's name, or None if the number is no figure.

    `words` come before the name's last `word`, and `joint` lies between the name and the value.
    """
    last = name_for(word)
    if _NOT_METRICS.fullmatch(word.lower()):
        return None
    if is_first and "    " in joint:
        # Wide padding makes a table, in which the whole label is the name.
        return name_for(" ".join((*words, word)) + brackets)
    if last in COUNTERS and not (words and words[-1].lower() in ("time", "per")):
        return last
    qualifiers: list[str] = []
    # An identifier from the program's code is a whole name, unless `val` or the like precedes it.
    is_identifier = "_" in word or "/" in word or (joint == "=" and word.islower())
    for each in reversed(words[-_MOST_QUALIFIERS:]):
        is_split = SPLIT.fullmatch(each.rstrip("."))
        if _NOT_QUALIFIERS.fullmatch(each) or (
            is_identifier and not (is_split and direction(last))
        ):
            break
        qualifiers.insert(0, each)
    name = name_for(" ".join((*qualifiers, word)) + brackets)
    is_signed = "=" in joint or ":" in joint
    familiar = direction(last) or last in (*FAMILIAR, "energy") or name in FAMILIAR
    return name if is_signed or familiar else None


def _subject(line: str) -> str:
    """Return what a line such as `Courant Number mean: 0.2 max: 0.8` is about."""
    words = re.split(r"[^A-Za-z_ .]", line[:60])[0].split()
    return name_for(" ".join(word for word in words if word.lower() not in _STATISTICS))
