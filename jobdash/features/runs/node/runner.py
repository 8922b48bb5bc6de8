"""Calls a Python function on each input that jobdash.sh assigns to this job.

This file runs on the nodes, so it may use only the standard library of Python 3.8. Input N's value
goes to N.json, and also to N.pkl unless JSON holds it exactly. A traceback goes to N.err.
"""

from __future__ import annotations

import ast
import base64
import collections
import contextlib
import dataclasses
import functools
import importlib
import inspect
import io
import json
import linecache
import marshal
import math
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.reduction import ForkingPickler
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

CODE = Path(__file__).parent
_NAMED_TUPLES: dict[object, type] = {}
_SENT: dict[tuple[str | int, int], Any] = {}
"""The functions and classes that came by value, by (their pickle, their place in it).

A pickle is named by its file, or by its input's number.
"""
_PLACES: dict[int, tuple[str | int, int]] = {}
"""The keys of `_SENT`, by the id of their object."""


def nested_code(code: CodeType, name: str, line: int) -> Iterator[CodeType]:
    """Yield the code objects inside `code` that have this name and first line."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            if (constant.co_name, constant.co_firstlineno) == (name, line):
                yield constant
            yield from nested_code(constant, name, line)


@functools.lru_cache(maxsize=64)
def compile_source(source: str, filename: str) -> CodeType:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    code: CodeType = compile(source, filename, "exec", flags, dont_inherit=True)
    return code


def load_code(
    python: str, bytecode: bytes, file: str, source: str | None, place: tuple[str, int, int]
) -> CodeType:
    """Load `bytecode` if this is Python version `python`, and else compile the code from source.

    Another version's bytecode would crash. `source` names a file in `sources`. `place` locates the
    code in that file: (name, first line, index among code objects with that name and line).
    """
    if source:
        text = (CODE / "sources" / source).read_text("utf-8")
        linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    if python == "{}.{}".format(*sys.version_info):
        code: CodeType = marshal.loads(bytecode)
        return code
    if not source:
        raise RuntimeError(f"{place[0]} has no source, and needs Python {python} on the node.")
    return list(nested_code(compile_source(text, file), *place[:2]))[place[2]]


def restore_dataclass(cls: type, state: tuple[Any, ...]) -> None:
    """Rebuild a dataclass. Its generated methods have no source, so they are generated again."""
    if "__dataclass_fields__" in vars(cls):
        return
    restore, members, fields, options = state
    restore(cls, members)
    cls.__annotations__ = {name: kind for name, kind, _ in fields}
    for name, _, settings in fields:
        setattr(cls, name, dataclasses.field(**settings))
    dataclasses.dataclass(cls, **options)


def named_tuple(module: str, name: str, fields: tuple[str, ...], defaults: tuple[Any, ...]) -> Any:
    """Rebuild a named tuple's class once, so that the function and every input share it."""
    made = collections.namedtuple(name, fields, defaults=defaults, module=module)  # type: ignore[misc]
    return _NAMED_TUPLES.setdefault((module, name, fields), made)


def restore_members(cls: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(cls, name, member)


def public_module(name: str) -> str:
    """Return a module's name as every Python knows it. In 3.13, pathlib's classes have another."""
    return "pathlib" if name == "pathlib._local" else name


class Shared(list):  # type: ignore[type-arg]
    """What function.pkl holds if each input brings its own function: the objects that all use."""


class _Stopped(BaseException):
    """The job is near its time limit, and the current input is left to its next piece."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # The pickles name this file as a module of jobdash, which the node does not have.
        if module == "jobdash.features.runs.node.runner":
            return globals()[name]
        return super().find_class(public_module(module), name)

    def persistent_load(self, place: int) -> Any:
        return _function("function.pkl")[place]


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: Any) -> str | None:
        """Return `module:name` for a class or function that cannot be imported on this node.

        The user's Python session sent its definition, and resolves that name when it unpickles.
        """
        return f"{obj.__module__}:{obj.__qualname__}" if _cannot_import(obj) else None


def _cannot_import(obj: Any) -> bool:
    """Tell whether this is a function or a class that its module and name do not lead to."""
    if not isinstance(obj, (type, FunctionType)):
        return False
    found = sys.modules.get(obj.__module__)
    for part in obj.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is not obj and obj.__module__ != "builtins"


def _load(data: bytes, origin: str | int) -> Any:
    """Unpickle the function or an input, and note the definitions that came with it."""
    unpickler = _Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for place, obj in unpickler.memo.copy().items():
        if _cannot_import(obj):
            _SENT[origin, place] = obj
            _PLACES.setdefault(id(obj), (origin, place))
    return value


def _forget(origin: int) -> None:
    """Drop the definitions that came with an input, as a closure may hold much memory."""
    for key in [key for key in _SENT if key[0] == origin]:
        identity = id(_SENT.pop(key))
        if _PLACES.get(identity) == key:
            del _PLACES[identity]


def find_sent(origin: str | int, place: int) -> Any:
    """Return this process's copy of a definition. A spawned process must load it first."""
    if (origin, place) not in _SENT:
        if isinstance(origin, str):
            _function(origin)
        else:
            _load(base64.b64decode(next(line for n, line in _inputs() if n == origin)), origin)
    return _SENT[origin, place]


def _reduce_sent(_: pickle.Pickler, obj: Any) -> Any:
    """Let multiprocessing pass a definition that came by value, though no process can import it.

    It goes by reference, as an imported one does. So a worker's functions share their globals, and
    see what a pool's initializer has put there.
    """
    return (find_sent, _PLACES[id(obj)]) if id(obj) in _PLACES else NotImplemented


def _plain(value: Any) -> Any:
    """Convert a value to the nearest one that JSON can hold."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if hasattr(value, "tolist") and not isinstance(value, type):
        return _plain(value.tolist())
    return repr(value)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in (str, int, bool, type(None)) or (
        type(value) is float and math.isfinite(value)
    )


def _pickled(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, protocol=4).dump(value)
    return buffer.getvalue()


def _write(path: Path, data: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_bytes(data)
    os.replace(temporary, path)


@functools.lru_cache(maxsize=1)
def _function(target: str) -> Any:
    module, _, name = target.partition(":")
    if name:
        return getattr(importlib.import_module(module), name)
    return _load((CODE / target).read_bytes(), target)


def _inputs() -> Iterator[tuple[int, bytes]]:
    with open(os.environ["JOBDASH_INPUTS"], "rb") as lines:
        yield from enumerate(lines, int(os.environ["JOBDASH_FIRST"]))


def _exit_if_stopped() -> None:
    """Exit with no result if the call was told of the time limit, as it may have ended early."""
    if Path(os.environ["JOBDASH_TEMP"], "stopped").exists():
        raise _Stopped


def _call(target: str, number: int, line: bytes, result: Path) -> None:
    try:
        function = _function(target)
        if line.startswith(b"["):
            args, kwargs = json.loads(line)
        else:
            args, kwargs = _load(base64.b64decode(line), number)
        if isinstance(function, Shared):
            function, *args = args
        try:
            value = function(*args, **kwargs)
            if inspect.iscoroutine(value):
                value = importlib.import_module("asyncio").run(value)
        finally:
            _exit_if_stopped()
        for suffix in (".err", ".exc", ".pkl"):
            result.with_suffix(suffix).unlink(missing_ok=True)
        if not _is_plain(value):
            _write(result.with_suffix(".pkl"), _pickled(value))
        _write(result, json.dumps(_plain(value)).encode() + b"\n")
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and (error.__traceback__.tb_next or error.__traceback__)
        text = "".join(traceback.format_exception(type(error), error, frames))
        print(f"jobdash: input {result.stem} failed\n{text}", end="", file=sys.stderr, flush=True)
        with contextlib.suppress(Exception):
            _write(result.with_suffix(".exc"), _pickled(error))
        _write(result.with_suffix(".err"), text.encode(errors="backslashreplace"))


def main(target: str) -> None:
    sys.path[:1] = [str(CODE / "modules"), os.getcwd()]
    temp, results = Path(os.environ["JOBDASH_TEMP"]), Path(os.environ["JOBDASH_RESULTS"])
    todo = set(map(int, (temp / "todo").read_text().split()))
    for number, line in _inputs():
        if number in todo:
            os.environ["JOBDASH_TASK"] = str(number)
            (temp / "current").write_text(str(number))
            _call(target, number, line, results / f"{number}.json")
            _forget(number)
            (temp / "current").write_text("")


# A process that multiprocessing spawns imports this file as __mp_main__.
if __name__ in ("__main__", "__mp_main__"):
    ForkingPickler.reducer_override = _reduce_sent  # type: ignore[method-assign]
if __name__ == "__main__":
    with contextlib.suppress(_Stopped):
        main(sys.argv[1])
