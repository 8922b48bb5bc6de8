"""A Python function object as a run's work: pickled, with its source beside its bytecode.

Bytecode runs only on the version that made it. So each code object also names its source and its
place in it, from which another version compiles the same function.
"""

import ast
import base64
import contextlib
import dataclasses
import dis
import functools
import hashlib
import io
import json
import linecache
import marshal
import pickle
import pkgutil
import re
import site
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from shlex import quote
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from jobdash import this_machine
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.run_folders.manifest import WorkKind
from jobdash.config.models import ClusterConfig
from jobdash.errors import UsageError
from jobdash.features.runs.inputs import check_size
from jobdash.features.runs.node import runner
from jobdash.features.runs.work.program import BASH_OR_SH, Call, Program, node_file, within_limit
from jobdash.features.runs.work.python import module_files, runner_task

Version = tuple[int, int]

_HERE: Version = sys.version_info[:2]
_OLDEST: Version = (3, 8)
_PRINT_VERSION = 'import sys; print("jobdash-python", *sys.version_info[:2])'
_SIMPLE = (int, float, str, bool, type(None))
_DATACLASS_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_SETTINGS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only")
_LAZY_ANNOTATIONS = ("__annotate_func__", "__annotations_cache__", "__classdictcell__")
_sent_by_value: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


async def python_version(cluster: Cluster) -> Version | None:
    """Return the version of the Python that jobs will use, if the login node can run it."""
    config = cluster.context.config
    script = f"{config.job_setup or ':'}\n{config.python} -c {quote(_PRINT_VERSION)}"
    for flags in ("-c", "-lc") if config.job_setup else ("-c",):
        done = await cluster.context.shell.run(f"{BASH_OR_SH} {flags} {quote(script)}")
        match = re.search(r"jobdash-python (\d+) (\d+)", done.text)
        if match and "not found" not in done.stderr:
            return int(match[1]), int(match[2])
    return None


class LiveFunction:
    """A function object and its calls' arguments, pickled now so that later changes are ignored."""

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        calls: Sequence[Call],
        there: Version | None,
        *,
        in_project: bool = False,
    ) -> None:
        """`functions` has one for all calls, or else one for each, all from the same definition.

        `in_project` has a module's function imported on the node, so that edits can reach it.
        """
        function = functions[0]
        if there and there < _OLDEST:
            raise UsageError(
                f"The cluster's Python is {_dotted(there)}, and jobdash needs {_dotted(_OLDEST)}. "
                "Set `python` or `job_setup` in the config."
            )
        if not callable(function):
            raise UsageError(f"{function!r} is not a function. Pass it without calling it.")
        check_size(
            sum(_known_size(each) for args, named in calls for each in (*args, *named.values()))
        )
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self._name = getattr(inner, "__name__", type(inner).__name__)
        self._packer = _Packer(there)
        module = sys.modules.get(getattr(inner, "__module__", None) or "")
        self._file = getattr(module, "__file__", None)
        is_global = getattr(module, self._name, None) is inner
        self._is_imported = in_project and is_global and inner.__module__ != "__main__"
        with _by_value(None if self._is_imported else module):
            if functions[1:]:
                self._pack_each(functions, calls)
            else:
                self._function = self._packer.dumps(function)
                self._lines = within_limit(map(self._line, calls))
        self._arguments = [args or named for args, named in calls]

    def program(self, config: ClusterConfig) -> Program:
        library = Path(cloudpickle.__file__).parent
        return Program(
            kind=WorkKind.PYTHON,
            title=self._name,
            about=self._name,
            task=runner_task(config, "function.pkl"),
            lines=self._lines,
            arguments=self._arguments,
            source_file=self._file if self._file and _is_own(Path(self._file)) else None,
            is_imported=self._is_imported,
            files={
                "runner.py": node_file("runner.py"),
                "function.pkl": self._function,
                **self._packer.sources,
                **module_files(self._packer.modules, _own_folders()),
                **{f"modules/cloudpickle/{f.name}": f.read_bytes() for f in library.glob("*.py")},
            },
        )

    def _pack_each(self, functions: Sequence[Callable[..., Any]], calls: Sequence[Call]) -> None:
        """Put each function into its call's input, and what they all hold into function.pkl.

        So a large object that they share is sent once, and no job loads another's own objects.
        """
        packer = self._packer
        packer.module_globals = {}  # Else a function and its shared helpers would each have theirs.
        of_first = packer.objects_in(functions[0])
        common = set(of_first)
        for function in functions[1:]:
            held = _References(of_first)
            packer.dumps(function, held)
            common &= held.places.keys()
        shared = _References(packer.objects_in([of_first[each] for each in common]))
        self._lines = within_limit(
            base64.b64encode(packer.dumps(((function, *args), named), shared))
            for function, (args, named) in zip(functions, calls, strict=True)
        )
        self._function = packer.dumps(runner.Shared(shared.objects[id] for id in shared.places))

    def _line(self, call: Call) -> bytes:
        args, kwargs = call
        if not kwargs and all(type(each) in _SIMPLE for each in args):
            with contextlib.suppress(ValueError):
                return json.dumps(call).encode()
        return base64.b64encode(self._packer.dumps(call))


def unpickle(data: bytes) -> Any:
    """Load a value that a job pickled. This can run any code, so only the Python API calls it."""
    return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _sent_by_value.get(name) or pkgutil.resolve_name(name)

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(runner.public_module(module), name)
        return _path_on_windows if found is PosixPath and this_machine.WINDOWS else found


def _path_on_windows(*parts: str) -> Path | PurePosixPath:
    """Rebuild a node's path as a `Path`, unless Windows would read it differently, as `a:b`."""
    path = PurePosixPath(*parts)
    here = PureWindowsPath(path)
    return Path(path) if here.as_posix() == str(path) and not here.drive else path


@dataclasses.dataclass(slots=True)
class _References:
    """Objects that a pickle only refers to, by a number. Both fields are keyed by their `id`."""

    objects: Mapping[int, object]
    places: dict[int, int] = dataclasses.field(default_factory=dict)
    """The number of each object that has been referred to so far."""

    def place_of(self, obj: object) -> int | None:
        if id(obj) not in self.objects:
            return None
        return self.places.setdefault(id(obj), len(self.places))


class _Packer:
    """Pickles values for the cluster's Python, and collects the sources that they need."""

    def __init__(self, there: Version | None) -> None:
        self.there = there
        self.sources: dict[str, bytes] = {}
        self.modules: set[str] = set()
        self.module_globals: dict[int, dict[str, Any]] | None = None
        """If set, all pickles use the same stand-in for each module's globals, kept here."""
        self._reduced: dict[tuple[str, CodeType], tuple[Any, ...]] = {}

    def dumps(self, value: object, references: _References | None = None) -> bytes:
        buffer = io.BytesIO()
        self._dump(value, buffer, references)
        return buffer.getvalue()

    def objects_in(self, value: object) -> dict[int, object]:
        """Return the objects that the value's pickle holds, by their `id`."""
        return {id: obj for id, (_, obj) in self._dump(value, io.BytesIO()).memo.copy().items()}

    def _dump(
        self, value: object, buffer: io.BytesIO, references: _References | None = None
    ) -> "_Pickler":
        pickler = (
            _ReferringPickler(buffer, self, references) if references else _Pickler(buffer, self)
        )
        try:
            pickler.dump(value)
        except UsageError:
            raise
        except Exception as error:  # An object's own `__reduce__` may raise anything.
            raise UsageError(
                f"The function or an argument cannot be sent to the cluster: {error}. "
                "Create such objects inside the function."
            ) from None
        check_size(buffer.tell())
        return pickler

    def reduce_code(self, code: CodeType) -> tuple[Any, ...]:
        """Return how to pickle a code object so that `runner.load_code` can load it."""
        key = (code.co_filename, code)
        if key not in self._reduced:
            self.modules.update(_imported_by(code))
            source, ordinal = _find_source(code)
            if self.there != _HERE:
                self._require_portable(code, source)
            name = source and hashlib.sha256(source.encode()).hexdigest()[:16]
            if source:
                self.sources[f"sources/{name}"] = source.encode()
            place = (code.co_name, code.co_firstlineno, ordinal)
            self._reduced[key] = (_dotted(_HERE), marshal.dumps(code), key[0], name, place)
        return runner.load_code, self._reduced[key]

    def _require_portable(self, code: CodeType, source: str | None) -> None:
        """Refuse code that the cluster's Python could not compile from its source."""
        problem = (
            "its source is not at hand, or has changed since it was loaded. "
            "Define it in a file or a notebook cell"
        )
        if source:
            try:
                ast.parse(source, feature_version=min(self.there or _HERE, _HERE))
                return
            except SyntaxError as error:
                problem = f"{error.msg}. Rewrite line {error.lineno} of {code.co_filename}"
        theirs = _dotted(self.there) if self.there else "of an unknown version"
        raise UsageError(
            f"{code.co_name} cannot go from Python {_dotted(_HERE)} to the cluster's Python, "
            f"{theirs}: {problem}, or set `python` in the config to a Python {_dotted(_HERE)}."
        )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, packer: _Packer) -> None:
        super().__init__(file, protocol=4)
        self._packer = packer
        if packer.module_globals is not None:
            self.globals_ref = packer.module_globals

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            return self._packer.reduce_code(obj)
        if isinstance(obj, Path) and isinstance(obj, PureWindowsPath):
            return _reduce_windows_path(obj)
        if isinstance(obj, ModuleType):
            self._packer.modules.add(obj.__name__)
        reduced = super().reducer_override(obj)
        if not isinstance(obj, type | FunctionType):
            return reduced
        if reduced is NotImplemented:
            if obj.__module__ != runner.__name__:
                self._packer.modules.add(obj.__module__)
            return reduced
        _sent_by_value[f"{obj.__module__}:{obj.__qualname__}"] = obj
        if isinstance(obj, type) and self._packer.there != _HERE:
            if "__dataclass_fields__" in vars(obj):
                return _reduce_dataclass(obj, reduced)
            if issubclass(obj, tuple) and "_fields" in vars(obj):
                return _reduce_named_tuple(obj)
        return reduced


class _ReferringPickler(_Pickler):
    def __init__(self, file: io.BytesIO, packer: _Packer, references: _References) -> None:
        super().__init__(file, packer)
        self._references = references

    def persistent_id(self, obj: object) -> int | None:
        return self._references.place_of(obj)


def _reduce_windows_path(path: PureWindowsPath) -> tuple[Any, ...]:
    if path.drive:
        raise UsageError(
            f"The function or an argument holds {path}, which is a path on this machine. "
            "Make it a relative one, and send the file with `upload` or `project=True`."
        )
    return PosixPath, (path.as_posix(),)


def _reduce_dataclass(cls: Any, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    make, arguments, (members, slots), _, _, restore = reduced
    members = {
        name: member
        for name, member in members.items()
        if not name.startswith("__dataclass_") and not _is_generated(name, member)
    }
    fields = [
        (
            each.name,
            each.type,
            {
                key: getattr(each, key)
                for key in _FIELD_SETTINGS
                if getattr(each, key) is not dataclasses.MISSING
                and (key != "kw_only" or each.kw_only)
            },
        )
        for each in dataclasses.fields(cls)
    ]
    options = {key: getattr(cls.__dataclass_params__, key) for key in _DATACLASS_OPTIONS}
    state = (restore, (members, slots), fields, options)
    return make, arguments, state, None, None, runner.restore_dataclass


def _reduce_named_tuple(cls: Any) -> tuple[Any, ...]:
    arguments = (cls.__module__, cls.__name__, cls._fields, tuple(cls._field_defaults.values()))
    generated = {*vars(runner.named_tuple(*arguments)), "__orig_bases__"}
    members = {
        name: member
        for name, member in vars(cls).items()
        if name not in generated and not _is_generated(name, member)
    }
    members["__qualname__"] = cls.__qualname__
    return runner.named_tuple, arguments, members, None, None, runner.restore_members


def _is_generated(name: str, member: object) -> bool:
    # From Python 3.14 on, annotations and a dataclass's docstring are worked out on demand.
    if name in _LAZY_ANNOTATIONS or type(member).__module__ == dataclasses.__name__:
        return True
    code = getattr(member, "__code__", None)
    files = ("<string>", dataclasses.__file__, sys.modules["reprlib"].__file__)
    return code is not None and code.co_filename in files


def _find_source(code: CodeType) -> tuple[str | None, int]:
    """Return the text of the file that defines `code`, and an index; (None, 0) if not found.

    The index tells apart code objects with the same name and line, such as two lambdas.
    """
    source = "".join(linecache.getlines(code.co_filename))
    try:
        module = runner.compile_source(source, code.co_filename)
    except (SyntaxError, ValueError):
        return None, 0
    candidates = list(runner.nested_code(module, code.co_name, code.co_firstlineno))
    # A notebook compiles statement by statement, which can change how methods are loaded.
    for key in (lambda each: each, _outline):
        for ordinal, candidate in enumerate(candidates):
            if key(candidate) == key(code):
                return source, ordinal
    return None, 0


def _outline(code: CodeType) -> list[object]:
    """Return the bytecode's operands, without jumps, to check that two code objects match."""
    return [
        _outline(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.arg is not None and "JUMP" not in step.opname and "ITER" not in step.opname
        if step.opname != "EXTENDED_ARG"
    ]


def _imported_by(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME" and step.argval:
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _imported_by(step.argval)


def _is_own(path: Path) -> bool:
    """Tell whether a path holds the user's own code, and not something installed."""
    installed = [sysconfig.get_path(key) for key in ("stdlib", "platstdlib", "purelib", "platlib")]
    installed += [*site.getsitepackages(), site.getusersitepackages()]
    return "site-packages" not in path.parts and not any(map(path.is_relative_to, installed))


def _own_folders() -> list[Path]:
    return [path for entry in sys.path if _is_own(path := Path(entry).absolute())]


@contextlib.contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    """Have cloudpickle embed this module's code, if it is the user's, instead of importing it.

    An import could fail on the cluster, which may lack the packages that the module imports.
    """
    file = getattr(module, "__file__", None)
    is_own = file and _is_own(Path(file))
    if not module or not is_own or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _known_size(value: object) -> int:
    """Return a value's size in bytes if that is known without pickling it, and else 0."""
    size = len(value) if isinstance(value, bytes | bytearray | str) else getattr(value, "nbytes", 0)
    return size if isinstance(size, int) else 0


def _dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
