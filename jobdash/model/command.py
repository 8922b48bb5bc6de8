"""Telling the words of a command that name its program from the program's own arguments."""

import posixpath
import re
from collections.abc import Sequence

# Programs that run another one, which a later word names.
_LAUNCHER = re.compile(
    r"(?:python|pypy|ipython)[\d.]*|(?:ba|da|z|k|t?c)?sh|Rscript|julia|perl|ruby|node|lua"
    r"|torchrun|accelerate|deepspeed|uv|poetry|pixi|pipenv|conda|mamba|micromamba"
    r"|srun|mpirun|mpiexec|env|time|nice|timeout|stdbuf|apptainer|singularity"
)
_SCRIPT = re.compile(r"[^-=][^=]*\.(?:py|sh|bash|[Rr]|jl|pl|rb|m?js|lua)|\./[^=]+")
_TAKES_CODE = re.compile(r"(?:python|pypy)[\d.]*|(?:ba|da|z|k|t?c)?sh|torchrun|accelerate")


def split_command(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return (the words that name the program, its arguments).

    For `python -u -m mlp.train --lr 1`, the program is `python -u -m mlp.train`.
    """
    end = 1
    if words and _LAUNCHER.fullmatch(posixpath.basename(words[0])):
        in_interpreter = False
        for at, word in enumerate(words):
            if in_interpreter and re.fullmatch(r"-[a-z]{0,3}[mc]", word) and words[at + 1 :]:
                end = at + 2
                break
            if _LAUNCHER.fullmatch(posixpath.basename(word)):
                in_interpreter = bool(_TAKES_CODE.fullmatch(posixpath.basename(word)))
            elif _SCRIPT.fullmatch(word):
                end = at + 1
                break
    return list(words[:end]), list(words[end:])


def title_of(words: Sequence[str]) -> str:
    """Return one word for a command: `mlp.train` for `python -m mlp.train`, `fit` for `./fit`."""
    *before, last = split_command(words)[0]
    if before and before[-1].startswith("-") and before[-1].endswith("m"):
        return last
    if before and not _SCRIPT.fullmatch(last):
        return posixpath.basename(words[0])
    return re.sub(r"\.[A-Za-z]+$", "", posixpath.basename(last))
