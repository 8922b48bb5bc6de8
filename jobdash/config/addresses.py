"""The addresses that messages go to. They are secrets, so only a scheme is ever shown."""

import hashlib
import logging
import re
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from jobdash.errors import UsageError
from jobdash.options import cache_dir

if TYPE_CHECKING:
    from apprise import Apprise

_ADDRESS = re.compile(r"([a-z][a-z0-9]{1,19})://\S+", re.IGNORECASE)
# A topic or a webhook has no token whose form could be wrong.
_PLAIN = re.compile(r"(?:ntfy|json)s?://\w[\w.-]*(?::\d{1,5})?(?:/[\w./-]*)?", re.ASCII)
_REMEDY = "Write it like ntfys://TOPIC, or jsons://HOST/PATH for a webhook; see Apprise's manual."


def describe_address(url: str, number: int) -> str:
    return f"address {number} ({url.partition(':')[0].lower()}://…)"


def check_addresses(urls: tuple[str, ...]) -> tuple[str, ...]:
    """Apprise takes a second to load, so what it has accepted is remembered."""
    for number, url in enumerate(urls, 1):
        if not _ADDRESS.fullmatch(url):
            raise UsageError(f"Address {number} is not an Apprise address. {_REMEDY}")
        accepted = cache_dir() / "addresses" / hashlib.sha256(ascii(url).encode()).hexdigest()
        if not (_PLAIN.fullmatch(url) or accepted.exists()) and find_spec("apprise"):
            open_address(url, number)
            with suppress(OSError):
                accepted.parent.mkdir(0o700, parents=True, exist_ok=True)
                accepted.touch()
    return tuple(dict.fromkeys(urls))


def require_apprise() -> None:
    if not find_spec("apprise"):
        raise UsageError(
            "Messages to `[notify] urls` need Apprise. In your clone of jobdash, run "
            "`pipx install --force '.[notify]'`, or `pip install '.[notify]'` if you used pip."
        )


def open_address(url: str, number: int) -> "Apprise":
    require_apprise()
    from apprise import Apprise

    # Its log quotes addresses.
    log = logging.getLogger("apprise")
    log.propagate, log.handlers = False, [logging.NullHandler()]
    service = Apprise()
    if not service.add(url):
        raise UsageError(f"Apprise does not accept {describe_address(url, number)}. {_REMEDY}")
    return service
