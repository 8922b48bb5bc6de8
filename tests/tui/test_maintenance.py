"""The header's notice of maintenance."""

import time

from tests.tui.driver import dashboard


async def test_the_header_announces_maintenance_and_asks_once(account, configure):
    # A real reservation this near would show in every other test's header.
    start = int(time.time()) + 9 * 3600 + 1800
    line = f"ReservationName=m StartTime={start} EndTime={start + 86400} Nodes=n[1-3] NodeCnt=3"
    account.sh("mkdir bin")
    account.write(
        "bin/scontrol",
        '#!/bin/sh\n[ "$3" = reservation ] || exec /usr/bin/scontrol "$@"\n'
        f"echo asked >>~/asked; echo '{line} Flags=MAINT,ALL_NODES'\n",
    )
    configure(hpc=account.settings("slurm", setup="PATH=$HOME/bin:$PATH"))
    for _ in range(2):
        async with dashboard(size=(80, 24)) as user:
            await user.sees(r"! hpc: maintenance in 9h2\dm, from .*\d:\d\d to \w+ \d+ \d\d:\d\d")
    assert account.sh("cat asked") == "asked"
