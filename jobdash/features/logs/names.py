"""Naming a metric after the words that a log prints before it, and what a name says about it."""

import re
from collections.abc import Iterable
from functools import lru_cache

COUNTERS = ("step", "global_step", "iter", "iteration", "it", "epoch", "batch")
FAMILIAR = ("lr", "learning_rate", "grad_norm", "gnorm", "mfu", *COUNTERS)
"""Figures that are neither better nor worse for being high, but that everyone knows."""
SPLIT = re.compile(r"(?i:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?|eval(?:uation)?|dev|best)")

_HELD_OUT = re.compile(r"(?:^|_)(?:val|valid|validation|eval|evaluation|dev|test|testing)(?:$|_)")
_BETWEEN_WORDS = re.compile(r"[/-]|(?<=[a-z]{2})(?=[A-Z])")
_MAIN = (
    *("loss", "total_loss"),
    *("total_energy", "toteng", "etot", "potential_energy", "poteng", "potential", "epot"),
    *("energy", "scf_energy", "p_residual", "p_rgh_residual"),
)
"""The figure that sums up a run, where a log has several that improve. Lower is better for all."""
_LOWER = re.compile(
    r"loss|nll|(?:^|_)(?:err(?:or)?|r?mse|mae|mape|[wc]er|ppl|perplexity|res(?:idual)?|cost|fid|bpc"
    r"|objective|chi2|rmsd|logloss)(?:$|_)|(?:final|free)_energy$"
)
_HIGHER = re.compile(
    r"(?:^|_)(?:acc(?:uracy)?|auc|auroc|f1|score|rew(?:ard)?|return|bleu|rouge\w?|map|m?iou|dice|r2"
    r"|psnr|ssim|prec(?=@)|precision|recall|top_?\d|elbo|(?:log_?)?likelihood|fitness|ndcg)"
    r"(?:$|[_@\d])"
)
_NEITHER = re.compile(
    r"scale|weight(?!ed)|(?<!dice_)coef|time|thresh|toler|limit|lambda|patience|code|mixed|force_acc"
)
_LONGEST_ACRONYM = 5
_SHORT_WORDS = ("loss", "time", *FAMILIAR)
_UNIT = re.compile(r"(?<=.)(?:\[| [\[(])([^\[\]()]*)[])]")
_NOT_OF_A_NAME = re.compile(r"(?:[^\w/@.-]|\.(?!\d))")


@lru_cache(maxsize=1024)
def name_for(label: str) -> str:
    """Make a label easy to type: `Total Energy [eV]` gives total_energy; `mAP` stays as it is."""

    def unless_unit(bracket: re.Match[str]) -> str:
        text = bracket[1]
        return f" {text}" if text.isdecimal() or SPLIT.fullmatch(text) or direction(text) else ""

    words = _NOT_OF_A_NAME.sub(" ", _UNIT.sub(unless_unit, label)).split()
    if len(words) > 1 and SPLIT.fullmatch(words[-1]):
        words.insert(0, words.pop())
    name = "_".join(words)
    shouted = name.isupper() and (len(name) > _LONGEST_ACRONYM or name.lower() in _SHORT_WORDS)
    return name.lower() if len(words) > 1 or name.istitle() or shouted else name


@lru_cache(maxsize=1024)  # Saves a fifth of the time that a log's metrics take to parse.
def direction(name: str) -> int:
    """Return -1 if a metric is better when lower, 1 if when higher, and 0 if that is unknown."""
    words = _as_words(name)
    if _NEITHER.search(words):
        return 0
    return (
        -1 if name.lower() in _MAIN or _LOWER.search(words) else 1 if _HIGHER.search(words) else 0
    )


def is_held_out(name: str) -> bool:
    """Return whether a metric is measured on validation or test data."""
    return bool(_HELD_OUT.search(_as_words(name)))


def _as_words(name: str) -> str:
    """Spell `ValLoss`, `val-loss` and `val/loss` alike, as val_loss."""
    return _BETWEEN_WORDS.sub("_", name).lower()


def by_interest(names: Iterable[str], *, held_out_first: bool = False) -> list[str]:
    """Sort metric names: losses, then scores, then the rest, and times and step counters last.

    With `held_out_first`, validation and test metrics come before training metrics, not after.
    """

    def order(name: str) -> tuple[object, ...]:
        lower = name.lower()
        if not direction(name):
            return True, name in COUNTERS, "time" in lower or "cpu" in lower
        bare = SPLIT.sub("", lower).strip("_/-")
        return (
            False,
            "best" in lower,
            is_held_out(name) != held_out_first,
            "test" in lower,
            _MAIN.index(bare) if bare in _MAIN else len(_MAIN),
            direction(name),
            "loss" not in lower,
            len(name),
        )

    return sorted(names, key=order)
