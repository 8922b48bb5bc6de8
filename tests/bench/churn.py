"""jobdash's scheduler commands while jobs keep starting, ending and failing."""

import time

from tests.bench.programs import JOBDASH, OURS
from tests.bench.queues import account_named, commands_run

_SECONDS = 70


def measure(results):
    """The most in any minute, the start included."""
    account = account_named("churn")
    counts = []
    with OURS.start(account, cold=True):
        began = time.monotonic()
        for second in range(_SECONDS + 1):
            time.sleep(max(0, began + second - time.monotonic()))
            counts.append(commands_run(account))
            if second % 2 == 0:
                account.sbatch(f"sleep 5; exit {int(second % 10 == 0)}", "--begin=now+3")
    account.clear_queues()
    results.add("churn", 0, JOBDASH, *(b - a for a, b in zip(counts, counts[60:], strict=False)))
