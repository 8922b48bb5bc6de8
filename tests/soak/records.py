"""What the schedulers themselves say, read without jobdash."""

_SLURM_STATES = {"COMPLETED": "completed", "FAILED": "failed", "CANCELLED": "cancelled"}
_CONDOR_FIELDS = "-af:j JobStatus ExitCode HoldReasonCode"


def slurm_states(account):
    # Without states, sacct leaves out the jobs that were never eligible.
    lines = account.sh(
        "sacct -X -n -P -S now-2days -E now -s CD,F,CA,TO,NF,OOM -o JobID,State\n"
        "squeue --me -h -r -o '%i|%T' -t PD,R,CG"
    ).splitlines()
    words = dict(line.split()[0].split("|") for line in lines)
    return {id: _SLURM_STATES.get(word, word.lower()) for id, word in words.items()}


def condor_states(account):
    listed = account.sh(
        f"condor_history {account.user} {_CONDOR_FIELDS}; condor_q {_CONDOR_FIELDS}"
    )
    states = {}
    for id, status, exit_code, _ in map(str.split, listed.splitlines()):
        ended = "completed" if exit_code == "0" else "failed"
        known = {"1": "pending", "2": "running", "3": "cancelled", "4": ended, "5": "held"}
        states[id] = known.get(status, status)
    return states


def times_run(account):
    """Each job notes its own starts: how often, by its label."""
    return {file.name: len(file.read_text()) for file in account.path("starts").iterdir()}
