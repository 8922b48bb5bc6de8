"""The config's values. `schema.py` checks them, and `config.example.toml` explains each key."""

from dataclasses import dataclass, field, make_dataclass
from typing import Any

from jobdash import keymap
from jobdash.model.event_kind import EventKind
from jobdash.model.request import resources_for

FORMAT = 1
LOCAL = "local"
KEEP_LOGIN = "8h"
"""How long an unused kept login stays open, unless `keep_login` says otherwise."""


class Unstated(str):
    """A string that is a default, and so was not written in the config file."""


@dataclass(frozen=True)
class Table:
    """Base class of the config's tables. It converts TOML's dicts, lists and integers."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            default = getattr(type(self), name, None)
            if isinstance(default, Table) and isinstance(value, dict):
                vars(self)[name] = type(default)(**value)
            elif isinstance(value, list):
                vars(self)[name] = tuple(value)
            elif isinstance(default, float):
                vars(self)[name] = float(value)


_ResourceKeys: Any = make_dataclass(
    "ResourceKeys",
    [(name, str | int | None, None) for name in resources_for("submit")],
    bases=(Table,),
    frozen=True,
    kw_only=True,
)


@dataclass(frozen=True, kw_only=True)
class Defaults(_ResourceKeys):  # type: ignore[misc]
    """A cluster's `defaults`: what `submit` and `map` ask for where the user does not say."""

    options: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ProjectConfig(_ResourceKeys):  # type: ignore[misc]
    """A project's `jobdash.toml` or `[tool.jobdash]`, which also has the keys of the resources.

    The file comes with the project, so no key may make this machine run or reach anything.
    """

    version: int = FORMAT
    cluster: str | None = None
    shared: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    environment: str | None = None
    job_setup: str | None = None


@dataclass(frozen=True, kw_only=True)
class ClusterConfig(Table):
    """One `[clusters.NAME]` table."""

    host: str | None = None
    scheduler: str | None = None
    user: str | None = None
    port: int | None = None
    key_file: str | None = None
    ssh_config: str | None = None
    transport: str | None = None
    keep_login: str | None = None
    setup: str | None = None
    poll_seconds: float = 20.0
    history: str = "24h"
    live_use: bool = False
    users: tuple[str, ...] = ()
    remote_dir: str = Unstated("~/.jobdash")
    results_dir: str = "jobdash-results"
    node_temp_dir: str | None = None
    python: str = "python3"
    matlab: str | None = None
    job_setup: str | None = None
    defaults: Defaults = Defaults()


@dataclass(frozen=True, kw_only=True)
class UiConfig(Table):
    """The `[ui]` table."""

    theme: str = keymap.THEMES[0]
    columns: tuple[str, ...] = ()
    read_only: bool = False
    on_finish: str | None = None
    fold_series: bool = True
    bell: bool = True
    fetch_on_success: bool = False


@dataclass(frozen=True, kw_only=True)
class NotifyConfig(Table):
    """The `[notify]` table."""

    urls: tuple[str, ...] = field(default=(), repr=False)
    on: tuple[EventKind, ...] = (EventKind.FAILED, EventKind.COMPLETED)
    retry: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["on"] = tuple(map(EventKind, self.on))


@dataclass(frozen=True, kw_only=True)
class Config(Table):
    """The whole config file."""

    version: int = FORMAT
    default_cluster: str | None = None
    clusters: dict[str, ClusterConfig] = field(default_factory=dict)
    ui: UiConfig = UiConfig()
    notify: NotifyConfig = NotifyConfig()
    keys: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["clusters"] = {
            name: ClusterConfig(**each) if isinstance(each, dict) else each
            for name, each in self.clusters.items()
        }
