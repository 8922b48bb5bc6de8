"""Sixteen squares, half of which fail at first, in each language and on each scheduler."""

import pytest

from tests.features.runs.places import cli

SQUARES = [x * x for x in range(1, 17)]
# Odd numbers fail once, and 15 fails twice.
CALLS = {str(x): 1 + x % 2 + (x == 15) for x in range(1, 17)}

PYTHON = """
import os

def square(x):
    with open(os.environ["CALLS"], "a+") as calls:
        print(x, file=calls, flush=True)
        calls.seek(0)
        if calls.read().split().count(str(x)) <= x % 2 + (x == 15):
            raise ValueError(f"bad luck with {x}")
    return x * x
"""
OCTAVE = """
function y = square(x)
  calls = fopen(getenv('CALLS'), 'a');
  fprintf(calls, '%d\\n', x);
  fclose(calls);
  if sum(sscanf(fileread(getenv('CALLS')), '%d') == x) <= mod(x, 2) + (x == 15)
    error('bad luck with %d', x);
  end
  y = x^2;
end
"""


@pytest.mark.parametrize("language", ["python", "octave"])
@pytest.mark.parametrize("kind", ["slurm", "htcondor", "transfer", "local"])
@pytest.mark.long_for("transfer-octave", "htcondor-octave", "htcondor-python")
def test_failures_are_redone_by_retries_and_by_restart_and_nothing_else_is(
    remote, here, kind, language
):
    place = remote(kind)
    (here / "square.py").write_text(PYTHON)
    (here / "square.m").write_text(OCTAVE)
    work = {"python": ["--python=square.py:square"], "octave": ["--matlab=square.m"]}[language]
    work += ["--range=1:16", "--per-job=8"]

    said = place.map(*work, "--retries=5", "--wait", name="retried").stdout
    assert said.split() == ["c:retried", *map(str, SQUARES)]
    assert place.calls() == CALLS

    place.path("calls").unlink()
    place.map(
        *work, "--wait", "--collect", 'cat "$JOBDASH_RESULTS"/*.json >>"$CALLS.all"', status=1
    )
    assert place.results() == [None if x % 2 else x for x in SQUARES]
    assert "bad luck with" in cli("why", "c:r", status=None).stdout
    assert not place.path("calls.all").exists()
    for status in (1, 0):
        cli("restart", "c:r", "--yes")
        cli("wait", "c:r", status=status)
    assert place.results() == SQUARES
    assert place.calls() == CALLS
    assert sorted(map(int, place.path("calls.all").read_text().split())) == SQUARES
    assert set(place.counts()) == {"completed"}
