"""Passing on to a Python program what the command line prints on stderr."""

import warnings

from jobdash.model.text import printable


def warn(note: str) -> None:
    """Issue a `UserWarning`, which Python and notebooks show by default."""
    warnings.warn(f"jobdash: {printable(note)}", stacklevel=2)
