"""The commands `files` and `cat`."""

import asyncio
import sys

import click

from jobdash.cli.common.runtime import err, json_option, out, print_json, warn, with_fleet
from jobdash.cluster.fleet import Fleet
from jobdash.errors import UsageError
from jobdash.features.files.contents import is_binary, stream_file
from jobdash.features.files.folder import JobFolder
from jobdash.features.files.layout import (
    MANY_NAMES,
    MEANINGS,
    SIGNS,
    listing_json,
    listing_table,
)
from jobdash.features.files.written import find_written
from jobdash.features.logs.text import LineSplitter
from jobdash.model.text import one_line
from jobdash.present.columns import plain_columns, render_columns


@click.command(epilog="\b\nExample:\n  jobdash files hpc:4711 plots")
@click.argument("ref")
@click.argument("path", default=".")
@json_option
@with_fleet
async def files(fleet: Fleet, ref: str, path: str, as_json: bool) -> None:
    """List a job's work folder, or PATH in it. What the job wrote is marked."""
    folder = JobFolder(*await fleet.resolve(ref))
    marking = asyncio.create_task(find_written(folder))
    try:
        listing = await folder.list(await folder.absolute(path))
        written = await marking
    finally:
        marking.cancel()
        await asyncio.gather(marking, return_exceptions=True)
    if as_json:
        print_json(listing_json(folder, listing, written))
    elif not listing.items:
        err.print(one_line(f"{listing.path} is empty."))
    elif out.is_terminal:
        out.print(one_line(listing.path), style="bold")
        out.print(render_columns(*listing_table(listing, written, folder.cluster.now())))
        answers = {written.has(item) for item in listing.items}
        for answer in (each for each in (True, None) if each in answers):
            out.print(f"{SIGNS[answer][0]} {MEANINGS[answer]}", style="dim")
    else:
        click.echo(plain_columns(*listing_table(listing, written, folder.cluster.now())))
    if listing.cut_short:
        warn(f"{listing.path}: {MANY_NAMES} Give a longer PATH to see any other.")


@click.command(epilog="\b\nExample:\n  jobdash cat hpc:4711 out/metrics.csv")
@click.argument("ref")
@click.argument("path")
@with_fleet
async def cat(fleet: Fleet, ref: str, path: str) -> None:
    """Print a file from a job's work folder.

    A pipe or a file gets its exact bytes. A terminal gets only text and colours.
    """
    folder = JobFolder(*await fleet.resolve(ref))
    full_path = await folder.absolute(path)
    if not sys.stdout.isatty():
        await stream_file(folder.cluster, full_path, sys.stdout.buffer.write)
        sys.stdout.buffer.flush()
        return
    splitter, is_start = LineSplitter(colour=not out.no_color), True

    def show(data: bytes) -> None:
        nonlocal is_start
        if is_start and is_binary(data):
            raise UsageError(f"{path} is a binary file. To save it, add `> FILE` to the command.")
        is_start = False
        click.echo(splitter.feed(data), nl=False)

    try:
        await stream_file(folder.cluster, full_path, show)
        click.echo(splitter.finish(), nl=False)
    finally:
        click.echo(click.style(""), nl=False)  # The file's colour must not outlast it.
