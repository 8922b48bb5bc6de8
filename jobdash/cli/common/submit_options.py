"""What `run`, `submit` and `map` share: their options, and sending a request."""

from collections.abc import Collection

import click

from jobdash.cli.common.local_paths import expand_all
from jobdash.cli.common.runtime import Decorator, err, stacked
from jobdash.cli.common.sending import Sending
from jobdash.cli.common.targets import resource_options
from jobdash.cluster.cluster import Cluster
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.runs.create import choose_cluster, submit_run
from jobdash.features.runs.dry_run import describe_run
from jobdash.features.runs.request import SETTINGS, Request, Setting
from jobdash.model.text import printable
from jobdash.model.units import format_size


def request_options(*, for_map: bool, without: Collection[str] = ()) -> Decorator:
    """Return the options that make a request, from the tables of resources and settings."""
    names = (name for name, each in SETTINGS.items() if for_map or not each.only_map)
    return stacked(
        setting_options(*(name for name in names if name not in without)),
        click.option("--dry-run", is_flag=True, help="Print the plan, and stop."),
        click.option(
            "-v", "--verbose", is_flag=True, help="With --dry-run: every file, and the wrapper."
        ),
    )


def setting_options(*names: str) -> Decorator:
    """Return the options for the cluster, the resources, and these settings of a request."""
    return stacked(
        click.option(
            "-c", "--cluster", metavar="NAME", help="Where to run, if not on the default cluster."
        ),
        resource_options("submit"),
        *(_option(name, SETTINGS[name]) for name in names),
    )


wait_option = click.option("--wait", is_flag=True, help="Wait, then print the results.")
grid_option = click.option(
    "--grid",
    multiple=True,
    metavar="NAME=A,B,C",
    help="An input for each combination of these values, as {NAME}. Repeatable.",
)


def _option(name: str, setting: Setting) -> Decorator:
    flags = setting.flags or (f"--{name.replace('_', '-')}",)
    if not setting.metavar:
        return click.option(*flags, name, is_flag=True, help=setting.help)
    is_list = setting.default == ()
    return click.option(
        *flags,
        name,
        type=str if setting.least is None else click.IntRange(setting.least),
        multiple=is_list,
        callback=expand_all if name == "upload" else None,
        default=setting.default,
        metavar=setting.metavar,
        help=f"{setting.help} Repeatable." if is_list else setting.help,
    )


async def send(
    fleet: Fleet, cluster_name: str | None, request: Request, *, dry_run: bool, verbose: bool
) -> tuple[Cluster, str | None]:
    """Submit a run, and return its cluster and its name. A dry run has no name."""
    if verbose and not dry_run:
        raise UsageError("--verbose shows more of the plan. Add --dry-run, or leave it out.")
    cluster = await choose_cluster(fleet, cluster_name, request)
    if dry_run:
        click.echo(printable(await describe_run(cluster, request, verbose=verbose)), nl=False)
        return cluster, None
    with Sending() as shown:
        name = await submit_run(cluster, request, shown.listener)
    if request.upload:
        err.print(f"Uploaded what was new or changed: {format_size(shown.sent_bytes)}.")
    return cluster, name
