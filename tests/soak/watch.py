"""`jobdash watch` as a real process, and whether what it told is what happened."""

import re
import subprocess
import sys
from collections import defaultdict

import tomli_w

MISHAP = re.compile("Traceback|error of its own")
_LINE = re.compile(r"\b(slurm|htcondor):@?([\w-]+)(?:\.\d+)?\)?: (.*)")
_FIRST_FAILURE = re.compile(r"(still to end|more failed|the rest goes on)$")
_QUIET_END = re.compile(r"(?:(\d+) )?(completed|cancelled)(?: after \S+( in its last attempt)?)?")


class Watch:
    """It shares the store with the soak's own monitor, as it would with a dashboard."""

    def __init__(self, clusters, webhook, folder):
        self._webhook = webhook
        self.log, self._hooked = folder / "watch.log", folder / "hooked"
        self._hooked.touch()
        hook = f'echo "$JOBDASH_REF: $JOBDASH_COUNT $JOBDASH_STATE" >>{self._hooked}'
        notify = {"urls": [webhook.url], "on": ["failed", "completed", "cancelled", "preempted"]}
        config = folder / "watch.toml"
        config.write_text(
            tomli_w.dumps({"clusters": clusters, "ui": {"on_finish": hook}, "notify": notify})
        )
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "jobdash", "--config", config, "watch"]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def told(self):
        # An indented line only gives an example for the one above it.
        messages = [line for line in self._webhook.lines if not line.startswith(" ")]
        return {"messages": messages, "on_finish": self._hooked.read_text().splitlines()}

    def problems(self, truths, restarted):
        found = [f"watch: {x}" for x in self.log.read_text().splitlines() if MISHAP.search(x)]
        found += ["watch has ended"] * (self.process.poll() is not None)
        labels, work = {}, defaultdict(dict)
        for name, truth in truths.items():
            for id, record in truth.items():
                labels[name, re.match(r"\d+", id)[0]] = labels[name, record.label] = record.label
                work[record.label][id] = record
        for channel, lines in self.told.items():
            said = defaultdict(list)
            for line in lines:
                parts = _LINE.search(line)
                if label := parts and labels.get((parts[1], parts[2].partition("_")[0])):
                    said[label].append(parts[3])
                else:
                    found.append(f"{channel} tell of no known job: {line}")
            for label, records in work.items():
                restarts = len(restarted & records.keys())
                wrong = _wrong_endings(said[label], list(records.values()), restarts)
                if channel == "messages":
                    arranged = label.endswith("preempted")
                    wrong = wrong or _wrong_preemptions(said[label], records.values(), arranged)
                if wrong:
                    found.append(f"{channel} {wrong}: {said[label]} for {records}")
        return found

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(120)
        finally:
            self.process.kill()


def _wrong_endings(said, records, restarts):
    first_failures = list(filter(_FIRST_FAILURE.search, said))
    if first_failures and not any(record.has_failed for record in records):
        return "tell of a failure that was none"
    if len(first_failures) > 1 + restarts:
        return "tell of a first failure twice"
    endings = [x for x in said if not x.startswith("preempted") and x not in first_failures]
    quiet = [match for text in endings if (match := _QUIET_END.fullmatch(text))]
    states = {record.state for record in records}
    if any("no record" in text or "unknown" in text for text in endings):
        return "lost sight of a job"
    if not any(record.has_failed for record in records):
        told = sorted(match[2] for match in quiet for _ in range(int(match[1] or 1)))
        ended = sorted(record.state for record in records if record.state != "held")
        return None if told == ended and len(quiet) == len(endings) else "differ from the endings"
    # A failure that is restarted at once may never be seen, and a group is told of as a whole.
    if len(endings) > len(records) + restarts:
        return "tell of an ending twice"
    if not restarts and "failed" in states and len(quiet) == len(endings):
        return "miss a failure"
    if not endings or (states == {"completed"} and not any("completed" in x for x in endings)):
        return "miss an ending"
    return None


def _wrong_preemptions(said, records, arranged):
    told = sum(text.startswith("preempted") for text in said)
    ousted = sum(record.ousted for record in records)
    if told > ousted:
        return "tell of a preemption that was none"
    # In an outage, the scheduler may also take back a job that never began.
    return "miss a preemption" if arranged and ousted and not told else None
