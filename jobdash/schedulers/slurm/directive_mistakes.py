"""Finding the lines of a batch script that look like #SBATCH lines, but have no effect."""

import re
import shlex
from collections.abc import Iterator
from difflib import SequenceMatcher

from jobdash.model.text import one_line
from jobdash.schedulers.slurm.options import KNOWN, header, leading_options
from jobdash.schedulers.submission import comment_lines, name_lines

_MARK = "#SBATCH"
_LIKE_A_DIRECTIVE = re.compile(r"(\s*)(#?[A-Za-z]{4,8}):?\s+(-.*)")
_ALIKE = 0.8
"""The similarity to SBATCH of a word with one slip. WATCH and PATCH have less."""


def directive_mistakes(script: str) -> list[str]:
    """Return a warning, with the line's number and the remedy, for each mistake."""
    first_command = header(script).count("\n") + 1 if header(script) != script else None
    lines = dict(comment_lines(script))
    if first_command:
        lines.setdefault(first_command, script.split("\n")[first_command - 1])
    warnings, late = [], []
    for number, line in sorted(lines.items()):
        is_late = first_command is not None and number > first_command
        if line.startswith(_MARK) and is_late:
            late.append(number)
        else:
            move = f", and move it above line {first_command}" if is_late else ""
            warnings += [f"line {number}: {each}{move}." for each in _mistakes_in(line)]
    if late:
        warnings.append(
            f"{name_lines(late)}: #SBATCH has no effect after the first command. "
            f"Move {'them' if late[1:] else 'it'} above line {first_command}."
        )
    return warnings


def _mistakes_in(line: str) -> Iterator[str]:
    if line.startswith(_MARK) and not line[len(_MARK) :][:1].isalpha():
        try:
            _, rest = leading_options(shlex.split(line.removeprefix(_MARK), comments=True))
        except ValueError:
            yield "a quote is not closed, so the line has no effect. Close it"
            return
        if rest:
            yield (
                f"{one_line(' '.join(rest))!r} is no option, and has no effect. "
                "Write options like --time=2:00:00, with plain hyphens and no spaces"
            )
    elif (match := _LIKE_A_DIRECTIVE.fullmatch(line)) and _are_options(match[3]):
        word = match[2]
        if word == _MARK:
            yield "an indented #SBATCH has no effect. Remove the space before it"
        elif word == "SBATCH" or (word.startswith("#") and _is_near(word[1:])):
            yield f"{word} has no effect. Write #SBATCH"


def _is_near(word: str) -> bool:
    return SequenceMatcher(None, word.upper(), "SBATCH").ratio() >= _ALIKE


def _are_options(text: str) -> bool:
    """Tell whether the text is only sbatch's options. A command in a comment names a script too."""
    try:
        options, rest = leading_options(shlex.split(text, comments=True))
    except ValueError:
        return False
    return not rest and "wrap" not in options and bool(options.keys() & KNOWN)
