"""A folder's listing as text and as JSON."""

from jobdash.features.files.folder import MOST_NAMES, Item, JobFolder, Listing
from jobdash.features.files.written import Written
from jobdash.model.units import format_duration, format_size
from jobdash.present.columns import Cell
from jobdash.present.json_fields import iso_time

SIGNS = {True: ("•", "green"), None: ("?", "yellow"), False: (" ", "")}
"""The sign and its style for each answer of `Written.has`."""
MEANINGS = {True: "written by this job", None: "may be this job's or another's", False: ""}
MANY_NAMES = f"Only {MOST_NAMES:,} of its names are listed."


def shown_name(item: Item) -> str:
    """Return a name with the sign that `ls -F` adds: `/` for a folder, and `@` for a link."""
    name = "".join(each if each.isprintable() else "\ufffd" for each in item.name)
    return name + ("/" if item.is_dir else "@" if item.is_link else "")


def shown_size(item: Item) -> str:
    return "" if item.size is None else format_size(item.size)


def shown_age(item: Item, now: float) -> str:
    """Return the time since a file was written, in its largest unit, like `3h`."""
    seconds = max(0, int(now - item.modified))
    unit = next(unit for unit in (86400, 3600, 60, 1) if seconds >= unit or unit == 1)
    return format_duration(seconds // unit * unit)


def listing_table(
    listing: Listing, written: Written, now: float
) -> tuple[list[str], list[list[Cell]]]:
    rows: list[list[Cell]] = [
        [
            SIGNS[written.has(item)],
            shown_size(item).rjust(8),
            (shown_age(item, now).rjust(5), "dim"),
            (shown_name(item), "bold blue" if item.is_dir else ""),
        ]
        for item in listing.items
    ]
    return [" ", "SIZE".rjust(8), "AGE".rjust(5), "NAME"], rows


def listing_json(folder: JobFolder, listing: Listing, written: Written) -> list[dict[str, object]]:
    return [
        {
            "path": folder.relative(item.path),
            "size_bytes": item.size,
            "modified": iso_time(item.modified),
            "is_dir": item.is_dir,
            "written": written.has(item),
        }
        for item in listing.items
    ]
