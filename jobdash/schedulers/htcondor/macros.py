"""Expands a submit file's macros, such as `$(name)` and `$Fn(file)`, as condor_submit would."""

import ast
import operator
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

UNKNOWN = "\0"
"""Stands in an expansion for a part that only the cluster can work out."""

_INNERMOST = re.compile(r"(\$\$?)(\w*)\(((?:[^()$]|\([^()$]*\))*)\)")
_SET_BY_THE_CLUSTER = re.compile(
    r"cluster(id)?|jobid|node|arch|opsys\w*|spool|year|month|day|submit_(file|time)|is[a-z]+"
)
_FORMAT = re.compile(r"[^%]*%[-+ 0]*\d{0,2}(\.\d{1,2})?[diouxXeEfgG][^%]*")
_DEEPEST = 20
_LONGEST = 2**20
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Mod: operator.mod,
    ast.Div: lambda a, b: int(a / b) if type(a) is type(b) is int else a / b,
}


class Macros:
    """A submit file's settings at one moment, by their lower-case names."""

    def __init__(self, values: Mapping[str, str], depth: int = 0) -> None:
        self._values = values
        self._depth = depth

    def value(self, *names: str) -> str:
        """Return the expanded value of the first of these settings that has one."""
        text = next(filter(None, map(self._values.get, names)), "")
        if "$" not in text:
            return text
        if self._depth > _DEEPEST:
            raise RecursionError(names[0])
        return Macros(self._values, self._depth + 1).expand(text).strip()

    def expand(self, text: str) -> str:
        found = 1
        while found:
            text, found = _INNERMOST.subn(self._replacement, text)
            if len(text) > _LONGEST:
                return UNKNOWN
        return text

    def _replacement(self, match: re.Match[str]) -> str:
        dollars, function, inside = match.groups()
        if dollars == "$$" or UNKNOWN in inside.partition(":")[0]:
            return UNKNOWN
        if not function:
            name, _, default = inside.partition(":")
            name = name.strip().lower()
            if name not in self._values and _SET_BY_THE_CLUSTER.fullmatch(name):
                return UNKNOWN
            return "$" if name == "dollar" else self.value(name) or default
        first, *rest = (each.strip() for each in inside.split(","))
        try:
            return self._call(function, self._named(first), rest)
        except (ValueError, IndexError, ArithmeticError):
            return UNKNOWN

    def _named(self, word: str) -> str:
        """Return the value of the setting with this name; if there is none, the word itself."""
        name = word.lower()
        if name in self._values:
            return self.value(name)
        return UNKNOWN if _SET_BY_THE_CLUSTER.fullmatch(name) else word

    def _call(self, function: str, first: str, rest: list[str]) -> str:
        if UNKNOWN in first:
            return UNKNOWN
        if function in ("INT", "REAL"):
            pattern = ",".join(rest) or ("%d" if function == "INT" else "%.16G")
            value = int(number(first)) if function == "INT" else number(first)
            return pattern % value if _FORMAT.fullmatch(pattern) else UNKNOWN
        if function == "CHOICE":
            choices = rest if rest[1:] else self._named(rest[0]).split(",")
            return choices[int(number(first))].strip()
        if function == "SUBSTR":
            start, *length = (int(number(self._named(each))) for each in rest)
            return first[start:][: length[0] if length else None]
        if function == "BASENAME":
            return posixpath.basename(first).removesuffix(rest[0] if rest else "")
        if function == "DIRNAME":
            return _path_parts(first, "p")
        # With `f`, the path is absolute and names the same file as the relative one.
        if re.fullmatch(r"F[fpdnxbqau]*", function):
            return _path_parts(first, function[1:])
        return UNKNOWN


def statements(text: str) -> Iterator[str]:
    """Yield the statements, without comments, and with continued lines joined."""
    pending = ""
    for line in map(str.strip, text.split("\n")):
        if line.startswith("#"):
            continue
        if line.endswith("\\"):
            pending += line[:-1]
        else:
            yield (pending + line).strip()
            pending = ""
    yield pending.strip()


def number(text: str) -> float:
    """Work out a sum such as `2 * (3 + 1)`. Raise ValueError for any other expression."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return -value(node.operand)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        raise ValueError(text)

    try:
        unpadded = re.sub(r"(?<![\d.])0+(?=\d)", "", text.strip())
        result: float = value(ast.parse(unpadded, mode="eval").body)
    except (SyntaxError, ArithmeticError, MemoryError):
        raise ValueError(text) from None
    return result


def _path_parts(path: str, letters: str) -> str:
    """Return what `$F` with these letters makes of a path."""
    path = path.strip('"')
    if not set(letters) & set("pdnx"):
        return path
    cut = path.rfind("/") + 1
    folder, (stem, suffix) = path[:cut], posixpath.splitext(path[cut:])
    if "d" in letters:
        folder = "/".join(folder.split("/")[-1 - letters.count("d") :])
    elif "p" not in letters:
        folder = ""
    if not set(letters) & set("nx"):
        return folder.removesuffix("/") if "b" in letters else folder
    if "n" not in letters and not folder:
        return suffix.removeprefix(".") if "b" in letters else suffix
    return folder + stem + (suffix if "x" in letters else "")
