"""CPU time and memory of a program's processes."""

from contextlib import suppress

import psutil


def cpu_seconds(roots):
    """Of these processes and all their descendants, living or ended."""
    total = 0.0
    for process in _trees(roots):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def megabytes(process):
    """Resident in the program itself; the squeue that it runs now and then is left out."""
    return process.memory_info().rss / 1e6


def ssh_sessions(account):
    """The sshd processes that serve the account, and so all that a client runs on the cluster."""
    title = f"sshd-session: {account.user} [priv]"
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if " ".join(process.info["cmdline"] or ()).strip() == title
    ]


def _trees(roots):
    for root in roots:
        with suppress(psutil.NoSuchProcess):
            yield from (root, *root.children(recursive=True))
