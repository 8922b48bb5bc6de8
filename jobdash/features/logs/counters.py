"""Parsing the counts in one line of a log, such as `epoch 3/10`, a progress bar or `40% done`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

BAR = re.compile(
    r"(\d{1,3})%\|[^|]*\|(?: *([\d.]+\w?)/([\d.]+\w?))?(?: \[([\d:]+)<([\d:]+|\?)([^\]]*)\])?"
)
_NUMBER = r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,12}(?:\.\d{1,9})?)"
# Not part of a date, a path or a version.
_COUNT = re.compile(
    rf"(?<![\w/.,-]){_NUMBER}(?: {{0,9}}/ {{0,9}}| (?:out )?of {{1,9}}){_NUMBER}"
    r"(?![\d/]|[.,:-]\d|\.[a-z]|_| \d\d:\d\d:)"
)
_PERCENT = re.compile(r"(?<![\w.+±-])(\d{1,3}(?:\.\d{1,9})?) ?%")
_UNNUMBERED = re.compile(
    r"(?<!from )(?<![a-z_-])(epoch|fold|step|iter)(?:ation)?[ :=#\[]{1,9}(\d{1,12})"
    r"(?![\d.]*\d| ?/| of| out)",
)
_ANNOUNCED = re.compile(
    r"(?<![a-z_])(?:max|num|nb?|total|end|number of)[_ -]?(?:train(?:ing)?[_ ]|optimization )?"
    r"(?P<a>epoch|step|iter|fold)(?:ation)?s?['\"]? {0,30}[=:] {0,30}(?P<n>\d[\d,]{0,12})"
    r"|(?:(?<![a-z_])(?<!warmup )(?:train_)?epochs['\"]? {0,30}[=:]|^epoch {0,30}=(?= *\d+$)"
    r"|--(?:num.|max.|n.)?epochs[ =]) {0,30}(?P<m>\d{1,9})(?![\d%/])"
    r"|(?:(?:train|runn?|simulat)\w{0,5} for |^(?=\d+ (?:epoch|step|iter)))(?P<k>\d{1,12}) "
    r"(?P<c>[a-z]{2,12}?)(?:ation)?s?(?:,|\.*$| on| with)"
)
MAY_STATE_TOTAL = (
    "(^|[^a-z_])((train_)?epochs|(max|num|nb?|total|end|number of)[_ -]?(train[_ ]|training[_ ]"
    "|optimization )?(epoch|step|iter|iteration|fold)s?)['\"]? *[=:] *[0-9]|^epoch *= *[0-9]+$"
    "|[_n-]epochs [0-9]|(train|run|ing|simulate) for [0-9]|^[^(]*namespace[(](.* )?epoch="
)
"""A looser form of `_ANNOUNCED` that awk can read, for the scan on the cluster."""
EPOCH_ZERO = "epoch[[ :=#]+0+([^0-9.]|$)"
"""For the same scan: a line that shows that the epochs are numbered from 0."""
_UNNAMED_EPOCH = re.compile(r"\btrain: (?=\d+ \[)")
# Most lines fail these two quick checks, which saves over a third of the parsing time.
_MAY_COUNT = re.compile(r"[/%]|of |epoch|fold|step|iter")
_MAY_ANNOUNCE = re.compile(
    r"(?:epoch|step|iter|iteration|fold)s|[_nx](?:epoch|step|iter)|^epoch *=| for "
)
_LAST_WORD = re.compile(r"(?<![a-z_-])([a-z][a-z_-]*)(?:@?\d)?$")
_WORD = re.compile(r"[a-z][a-z_-]+|\bt\b")
_PROCESS = re.compile(r"^\[[0-9a-f/ -]{9}\] (?:process > )?(\S+)")

# Words for what a job's loops count. A count with one of these names is progress at once.
_LOOPS = re.compile(
    r"(?:\w+_)?(?:epoch|step|iter|iteration|it|fold|batch|sample|file|round|trial|seed|run|rep|replicate"
    r"|repetition|generation|episode|frame|chunk|subject|image|case|sweep|update|cycle|simulation"
    r"|timestep|kpt|permutation|progress|processing|processed|completed?|finished|done)(?:e?s)?"
)
# Words for measurements and ids, whose numbers are never progress.
_MEASURES = re.compile(
    r"(?:\w+[_-])?(?:acc\w*|loss|err(?:or)?s?|precision|recall|auc|score|top|cpus?|gpus?|v?ram|mem\w*"
    r"|util\w*|usage|used|use|efficiency|rate|ratio|correct|mfu|[kmgt]i?b|full|free|disk|rank|node"
    r"|worker|thread|process|device|core|attempt|retry|try|patience|counter|kept|passed|failed|mapped"
    r"|aligned|coverage|identity|similarity|success|wins?|chk|cv|load|humidity|ci|confidence|chain"
    r"|sparsity|duplicates?|missing|wer|map|iou|dice|improvement|variance|overall|gc|shard)"
)
_SCORE_BEFORE = re.compile(
    r"(?:(?<![a-z])acc(?:uracy)?\b|\bcorrect\b|test set|validation(?=:))"
    r"[^:=,|.%\[]{0,50}[:=]? {0,9}(?:\d+ ?/ ?\d+ \()?$"
)
_SCORE_NEARBY = re.compile(r"acc|correct|error|prec|top-?\d|score")
_CONVERGING = re.compile(r"resid|converg")
_SPLITS = re.compile(r"train|test|val|valid|validation|best|mean")
_SURE_PERCENT = re.compile(
    r"(?:^|\s)\[ {0,2}\d+%\]|(?! {8}[ \d])[=#>█━. -]{8}[]|]? {1,4}\d+%|% .{0,20}(?:b/s|eta\b)"
)
_EPOCH_BAR = re.compile(r" (?:\[[=>.]{5}|━{5}|- \d+s )")
_PREPARING = re.compile(
    r"loading (?:checkpoint|weights|pipeline|model|data)|^(?:map|filter)\b|sanity|tokeniz"
    r"|resolving data|fetching \d+ files|generating \w+ split|\.(?:safetensors|bin|json|pth)\b"
    r"|array (?:task|job)|\bscf\b"
)
_REPORTING = re.compile(r"\d\.\d|\bnan\b|done|finished|complete|processed|took")


class Count(NamedTuple):
    """A loop's position as one line of a log gives it, such as 3 of 10 epochs."""

    name: str
    done: float
    total: float | None
    sure: bool = False
    """Whether the wording marks this as progress. If not, it counts only once it has risen."""
    begun: bool = False
    """Whether `done` is the number of the iteration in progress, not how many have finished."""
    inner: bool = False
    """Whether the loop is known to be nested in another."""
    pooled: bool = False
    """Whether to add up all such counts for the job's progress: Nextflow prints one per process."""
    elapsed: float | None = None
    remaining: float | None = None


def counts_in(line: str) -> list[Count]:
    """Return the counts in a line from left to right, which is from the outer loop to the inner."""
    line = _UNNAMED_EPOCH.sub("epoch ", line.lower())
    if not _MAY_COUNT.search(line) or _PREPARING.search(line):
        return []
    bar = BAR.search(line)
    text = line[: bar.start()] if bar else line
    found = list(_fractions(text))
    fractions = len(found)
    for at, percent in _percentages(text):
        share = percent.done / 100
        for index, (start, count) in enumerate(found[:fractions]):
            if abs(count.done / (count.total or 1) - share) < 0.011:  # As in `5/10 (50%)`.
                found[index] = start, count._replace(sure=True, begun=False)
                break
        else:
            found.append((at, percent))
    found += (
        (match.start(), Count(match[1], int(match[2]), None, True, not _REPORTING.search(text)))
        for match in _UNNUMBERED.finditer(text)
    )
    counts = [count for _, count in sorted(found, key=lambda each: each[0])]
    if _CONVERGING.search(text):
        # A solver stops when it converges, so the number of its iterations is only a cap.
        counts = [count for count in counts if count.name != "iter"]
    if bar:
        counts = [count._replace(sure=True) for count in counts]
        counts.append(_count_of_bar(text, bar))
    return [count._replace(begun=True) for count in counts[:-1]] + counts[-1:]


def totals_in(line: str) -> dict[str, int]:
    """Return the loop lengths that a line announces, as in `max_iters = 900`, by loop name."""
    line = line.lower()
    if "namespace(" in line:  # Among argparse's settings, `epoch=20` is no count.
        line = re.sub(r"(?<=[( ])epoch=", "epochs=", line)
    if not _MAY_ANNOUNCE.search(line):
        return {}
    return {
        each["a"] or each["c"] or "epoch": int(
            (each["n"] or each["m"] or each["k"]).replace(",", "")
        )
        for each in _ANNOUNCED.finditer(line)
    }


def count_in_unit(line: str, unit: str) -> Count | None:
    """Return a line's count in a unit of the program's own, as in `kimg 100.1`."""
    match = re.search(rf"(?<![\w/]){unit}s?[ :=]{{1,9}}(\d{{1,12}}(?:\.\d+)?)", line.lower())
    return Count(unit, float(match[1]), None) if match else None


def _words_around(text: str, match: re.Match[str]) -> tuple[str, str]:
    """Return the word before a match and the word after it; in `3/10 loss 0.4`, not `loss`."""
    words = text[max(0, match.start() - 40) : match.start()].rstrip(" :=([#'\"").rsplit(maxsplit=1)
    before = _LAST_WORD.search(words[-1]) if words else None
    after = re.match(r"[]) ]{0,2}([a-z]+)\b(?![ :=]+[-\d.])", text[match.end() : match.end() + 40])
    return before[1] if before else "", after[1] if after else ""


def _fractions(text: str) -> Iterator[tuple[int, Count]]:
    """Yield each count such as `3/10` or `3 of 10` that may be progress, with its column."""
    for match in _COUNT.finditer(text):
        done, total = (float(number.replace(",", "")) for number in match.groups())
        before, after = _words_around(text, match)
        if process := _PROCESS.match(text):
            yield match.start(), Count(process[1], done, total or 1, sure=True, pooled=True)
            continue
        looping = bool(_LOOPS.fullmatch(before))
        measured = _MEASURES.fullmatch(before) or (not looping and _MEASURES.fullmatch(after))
        if total <= 1 or done > total or measured or _is_score(text, match, done / total, looping):
            continue
        in_epoch = bool(_EPOCH_BAR.match(text, match.end())) and not before
        whole = "." not in match[0]
        sure = (looping and whole) or in_epoch or text.startswith(f"[{match[0]}]")
        sure |= text.endswith(("━ ", "╸ ", "█ "), 0, match.start())
        begun = whole and not in_epoch and not _REPORTING.search(text[max(0, match.start() - 12) :])
        name = before.removesuffix("ation") if before or in_epoch else f"of {total:g}"
        yield match.start(), Count(name, done, total, sure, begun, in_epoch)


def _is_score(text: str, fraction: re.Match[str], share: float, looping: bool) -> bool:
    """Return whether a fraction is a score: `Accuracy on test data: 45/50`, `Acc 90% (45/50)`."""
    if _SCORE_BEFORE.search(text, 0, fraction.start()):
        return True
    if looping or not _SCORE_NEARBY.search(text):
        return False
    near = text[max(0, fraction.start() - 12) : fraction.end() + 25]
    restated = (float(number) for number in re.findall(r"\d{1,3}\.\d+|\d{1,3}(?= ?%)", near))
    return any(abs(each - 100 * share) < 0.51 or abs(each - share) < 0.0051 for each in restated)


def _percentages(text: str) -> Iterator[tuple[int, Count]]:
    for match in _PERCENT.finditer(text):
        before, after = _words_around(text, match)
        said = before in ("progress", "complete", "completed", "done") or after.startswith(
            ("complete", "done", "finished")
        )
        measured = (
            _MEASURES.fullmatch(before) or _MEASURES.fullmatch(after) or _SPLITS.fullmatch(before)
        ) or _SCORE_BEFORE.search(text, 0, match.start())
        drawn = bool(_SURE_PERCENT.search(text))
        if float(match[1]) <= 100 and (said or not measured):
            name = "%" if said or drawn else f"{before}%"
            yield match.start(), Count(name, float(match[1]), 100, said or drawn)


def _count_of_bar(label: str, bar: re.Match[str]) -> Count:
    exact = bar[2] and bar[2].isdigit() and bar[3].isdigit() and 0 < int(bar[3]) >= int(bar[2])
    done, total = (int(bar[2]), int(bar[3])) if exact else (min(100, int(bar[1])), 100)
    # A label may hold metrics and the names of files, so the bar is known by its first word.
    word = _WORD.search(label)
    name = f"{word[0] if word else ''}|{bar[3]}"
    return Count(name, done, total, True, elapsed=_seconds(bar[4]), remaining=_seconds(bar[5]))


def _seconds(clock: str | None) -> float | None:
    if not clock or clock == "?":
        return None
    parts = reversed(clock.split(":")[-3:])
    return float(sum(int(part[:9] or 0) * 60**power for power, part in enumerate(parts)))
