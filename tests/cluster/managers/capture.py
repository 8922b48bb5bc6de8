"""Record real runs for test_captured.py: `python -m tests.cluster.managers.capture`.

It needs the testbed, after `install-tools --long`.
"""

import json

from jobdash.schedulers.slurm import sacct
from tests.cluster.managers import long_workloads
from tests.schedulers.slurm.capture import MARK
from tests.support import FIXTURES, Account, until

_LOG_END_BYTES = 12_000
_FILES = {
    "cromwell": ("**/execution/rc", "**/execution/stderr"),
    "parsl": ("**/parsl.log", "**/submit_scripts/*[0-9]"),
}


def save(account, name, *selection):
    """Save sacct's records, and the ends of the manager's files, with `~home` for the home."""
    query = sacct.command(["-X", *selection], sacct.FIELDS, MARK)
    records = account.sh(f"SLURM_TIME_FORMAT=%s {query}") + "\n"
    home = account.path()
    files = {
        str(path.relative_to(home)): path.read_text()[-_LOG_END_BYTES:]
        for pattern in _FILES[name]
        for path in sorted(home.glob(pattern))
    }
    text = json.dumps({"sacct": records, "files": files}, indent=1)
    (FIXTURES / "managers" / f"{name}.json").write_text(text.replace(account.home, "~home") + "\n")


if __name__ == "__main__":
    calls, pool = Account.create("trixie"), Account.create("trixie")
    long_workloads.cromwell(calls)
    long_workloads.three_parsl_launches(pool)
    until(calls.path("calls/ended").exists, 300)
    until(pool.path("pool/ended").exists, 300)
    until(lambda: not pool.sh("sacct -X -n -s R -S now"))
    save(calls, "cromwell")
    save(pool, "parsl")
