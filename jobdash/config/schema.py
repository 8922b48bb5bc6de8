"""The pydantic models that check a config, made from the fields in `models.py`."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
    model_validator,
)

from jobdash import keymap
from jobdash.config.addresses import check_addresses
from jobdash.config.models import (
    LOCAL,
    ClusterConfig,
    Config,
    Defaults,
    NotifyConfig,
    ProjectConfig,
    Table,
    UiConfig,
)
from jobdash.errors import UsageError
from jobdash.model.event_kind import EventKind
from jobdash.model.request import resources_for
from jobdash.model.text import nearest_or_all
from jobdash.model.units import parse_duration

_T = TypeVar("_T", Config, ClusterConfig, ProjectConfig)


def _checked(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap a check that raises UsageError, so that pydantic reports the key at fault."""

    def validate(value: Any) -> Any:
        try:
            return check(value)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return validate


def _readable_by(parse: Callable[[str], object]) -> AfterValidator:
    """Return a validator that requires `parse` to accept a value, but keeps it as written."""

    def check(value: object) -> object:
        parse(str(value))
        return value

    return AfterValidator(_checked(check))


def _unknown(word: str, known: Collection[str], what: str) -> ValueError:
    # An address in the wrong place is still a secret.
    shown = "An address" if "://" in word else repr(word)
    return ValueError(f"{shown} is not a known {what}. {nearest_or_all(word, known)}")


def _one_of(known: Collection[str], what: str) -> BeforeValidator:
    """Return a case-insensitive validator for `known` words. `what` is a noun for its errors."""

    def check(value: object) -> str:
        word = str(value).strip().lower().replace("-", "_")
        if word not in known:
            raise _unknown(word, known, what)
        return word

    return BeforeValidator(check)


# TOML reads an unquoted 01:30:00 as a time of day, and pydantic would take `true` for 1.
_NumberOrText = BeforeValidator(lambda value: value if type(value) in (int, float) else str(value))
_Duration = Annotated[str, _NumberOrText, _readable_by(parse_duration)]
_Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_Words = Annotated[tuple[str, ...], _Listed]
_Event = Annotated[EventKind, _one_of([kind.value for kind in EventKind], "event")]


class _Model(BaseModel):
    """Base of the tables' models. Keys may differ in case, and use `-` for `_`."""

    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        folded = {}
        for key, value in table.items():
            name = key.lower().replace("-", "_")
            if name not in cls.model_fields:
                raise _unknown(key, cls.model_fields, "key")
            if name in folded:
                raise ValueError(f"{name!r} is set twice. Remove one.")
            folded[name] = value
        return folded


def _table(table: type[Table], /, *checks: Callable[[Any], Any], **rules: Any) -> Any:
    """Build the pydantic type for a config table.

    `rules` maps field names to stricter types. `checks` run on the table once it is built.
    """
    types = {key.name: key.type for key in fields(table)} | rules
    keys: dict[str, Any] = {name: (kind, None) for name, kind in types.items()}

    def plain(given: _Model) -> Table:
        return table(**{name: getattr(given, name) for name in given.model_fields_set})

    model = create_model(table.__name__, __base__=_Model, **keys)
    return Annotated[model, *map(AfterValidator, (plain, *checks))]


def _openssh_keeps_logins(cluster: ClusterConfig) -> ClusterConfig:
    if cluster.keep_login and cluster.transport == "asyncssh":
        raise ValueError('`keep_login` needs OpenSSH. Remove it, or transport = "asyncssh".')
    return cluster


def _names_fit_in_refs(clusters: dict[str, ClusterConfig]) -> dict[str, ClusterConfig]:
    for name in clusters:
        if not re.fullmatch(r"\w[\w.@-]*", name):
            raise ValueError(f"{name!r} cannot name a cluster. Use letters, digits, - and _.")
    return clusters


def _local_is_this_machine(config: Config) -> Config:
    local = config.clusters.get(LOCAL)
    if local and (local.host or local.scheduler not in (None, LOCAL)):
        raise ValueError(
            f"The name {LOCAL!r} is kept for plain processes on this machine. "
            "Give that cluster another name."
        )
    return config


_RESOURCES = {
    name: Annotated[int | str, _NumberOrText, _readable_by(each.parse)]
    for name, each in resources_for("submit").items()
}
_DEFAULTS = _table(Defaults, options=_Words, **_RESOURCES)
_PROJECT = _table(
    ProjectConfig,
    shared=_Words,
    exclude=_Words,
    environment=Annotated[str, AfterValidator(str.lower)] | None,
    **_RESOURCES,
)
_CLUSTER = _table(
    ClusterConfig,
    _openssh_keeps_logins,
    host=Annotated[str | None, Field(pattern=r"^[^\s-]\S*$")],
    scheduler=Annotated[str, AfterValidator(str.lower)] | None,
    port=Annotated[int | None, Field(ge=1, le=65535)],
    transport=Annotated[str, _one_of(("asyncssh", "openssh"), "transport")] | None,
    keep_login=_Duration | None,
    poll_seconds=Annotated[float, Field(ge=1, allow_inf_nan=False)],
    history=_Duration,
    users=_Words,
    defaults=_DEFAULTS,
)
_UI = _table(
    UiConfig,
    theme=Annotated[str, _one_of(keymap.THEMES, "theme")],
    columns=Annotated[tuple[Annotated[str, _one_of(keymap.COLUMNS, "column")], ...], _Listed],
)
_NOTIFY = _table(
    NotifyConfig,
    urls=Annotated[_Words, AfterValidator(_checked(check_addresses))],
    on=Annotated[tuple[_Event, ...], _Listed],
    retry=Annotated[int, Field(ge=0, le=100)],
)
_CONFIG = _table(
    Config,
    _local_is_this_machine,
    clusters=Annotated[dict[str, _CLUSTER], AfterValidator(_names_fit_in_refs)],  # type: ignore[valid-type]
    ui=_UI,
    notify=_NOTIFY,
    keys=Annotated[dict[str, str], AfterValidator(_checked(keymap.check_keys))],
)
_MODELS = {Config: _CONFIG, ClusterConfig: _CLUSTER, ProjectConfig: _PROJECT}


def validate(kind: type[_T], table: Mapping[str, Any], source: str) -> _T:
    """Return the table as a `kind`, or raise UsageError with a line for each mistake."""
    model: TypeAdapter[_T] = TypeAdapter(_MODELS[kind])
    try:
        return model.validate_python(table)
    except ValidationError as error:
        raise UsageError(_describe(error, source)) from None


def _describe(error: ValidationError, source: str) -> str:
    lines = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "string_pattern_mismatch":
            message = f"{problem['input']!r} is not a host. Give its name or ssh_config alias."
        elif problem["type"] != "value_error":
            # Notification addresses are secrets, so do not quote them.
            given = repr(problem["input"])
            message += "." if where.startswith("notify") or "://" in given else f", not {given}."
        lines.append(": ".join(filter(None, (source, where, message))))
    return "\n".join(lines)
