"""Pairing the length that a simulation states at its start with the step that it has reached.

The patterns match lines in lower case, in which a row of numbers has become `step=50 temp=1.4`.
The scan on the cluster uses them too, so they keep to what every awk knows, and hold no `/`.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from jobdash.features.logs.counters import Count

STEP = "simulation step"
"""The name of the counts that a `Simulation` gives."""


class Program(NamedTuple):
    """How a program words the length of a run, and its steps. Each pattern holds `_N` once."""

    length: str
    step: str
    first: int | None = None
    """How many of the run's steps are over at the first one that it prints.

    None if the length counts from step 0, even after a restart, or from `origin`.
    """
    origin: str | None = None
    """The line, before or after `length`, that gives the step from which the length counts."""
    banner: str | None = None
    """A line that must come first, because other programs print lines like `length`."""
    adds_up: bool = False
    """Whether several runs are stages of one job. If not, a later one takes the other's place."""


_N = r"(?P<n>[0-9][0-9.e+-]*)"
_COLUMN = rf"(^| )step={_N}( |$)"
_MDRUN = rf"step {_N}, (will finish|remaining)"
_THERMO = rf"(^step=| step=|--- step +){_N}( |$)"
_LAMMPS = r"^lammps [(]|^(units|atom_style|pair_style|thermo_style) +[a-z]"
_FOAM = rf"^time = {_N}s?$"

PROGRAMS = (
    # GROMACS: its log, the same after `mdrun -nsteps`, and the output of `mdrun -v`
    Program(rf"^   nsteps += {_N}$", _COLUMN, origin=rf"^   init[-_]step += {_N}$"),
    Program(rf"^overriding nsteps with .*: {_N} steps", _COLUMN, first=0),
    Program(rf"^{_N} steps, +[0-9.]+ ps .continuing", _MDRUN),
    Program(rf"^{_N} steps, +[0-9.]+ ps", _MDRUN, adds_up=True),
    # LAMMPS
    Program(rf"^ *run +{_N} +upto", _THERMO, banner=_LAMMPS),
    Program(
        rf"^ *run +{_N} *($|#|post|pre|start|every)", _THERMO, first=0, banner=_LAMMPS, adds_up=True
    ),
    # OpenFOAM
    Program(
        rf"calculations will run for {_N} steps",
        _FOAM,
        origin=rf"^create mesh[a-z0-9 ]* time = {_N}",
    ),
    Program(rf"^ *endtime +{_N};", _FOAM),
    # CP2K
    Program(rf"^ md(_par)?\| number of time steps +{_N}", rf"^ (md\| )?step number[ =]+{_N}"),
    # Quantum ESPRESSO's pw.x
    Program(rf"^ +nstep += +{_N}$", rf"entering dynamics[:;] +it(eration)? += +{_N}", first=1),
)
_ORIGINS = tuple(program.origin for program in PROGRAMS if program.origin)
_BANNERS = tuple(dict.fromkeys(program.banner for program in PROGRAMS if program.banner))
_COUNTS_ANEW = r"^ md_(ini|energies)\| .*initialization"
"""CP2K takes its number of steps from here on, whichever step a restart has left it at."""
_RESUMED = r"^reading checkpoint file|ps .continuing from step"
_PLANNED = rf"^variable +[a-z0-9_]*(run|steps)[a-z0-9_]* +(equal|index) +{_N} *($|#)"
"""A LAMMPS input names the length of a run, often long before it echoes that `run`."""
_OVER = r"^loop time of "
_CAPPED = (
    r"tolerance \(fmax\)|^ +(wentzcovitch )?damped |the fire algorithm"
    r"|^simple: convergence criteria$"
)
"""The run is a minimisation, which stops when it converges. Its length is only a cap."""
_ITERATES = r"scf wavefunction|self-consistent calc|^ *minimize [0-9]|^starting time loop"
"""The program is a simulation, though it may state no length."""

STARTS = "|".join(program.length for program in PROGRAMS)
STEPS = "|".join(dict.fromkeys(program.step for program in PROGRAMS))
NOTES = "|".join(
    (*_ORIGINS, *_BANNERS, _COUNTS_ANEW, _RESUMED, _PLANNED, _OVER, _CAPPED, _ITERATES)
)
_MATTERS = re.compile(f"{STARTS}|{NOTES}".replace("?P<n>", ""))
_LOOPED_RUNS = 3
"""So many runs of one length come from a loop in the input, which may go on for any time."""
_MOST_RUNS = 10


@dataclass(slots=True)
class _Run:
    program: Program
    length: float
    first: int | None
    origin: float | None = None
    """The step from which `length` counts; None until the first step is printed."""


class Simulation:
    """Takes a log line by line, and counts the steps of the runs that it has announced."""

    def __init__(self) -> None:
        self._run: _Run | None = None
        self._lengths: list[float] = []
        """The lengths of the job's runs so far, the last being that of `_run`."""
        self._planned = 0.0
        """The longest run that a variable names. Until the runs add up to it, more are to come."""
        self._origins: dict[str | None, float] = {}
        self._banners: set[str | None] = {None}
        self.recognised = False
        """Whether the log is a simulation's, whose other counts are those of its solvers."""
        self.resumed = False
        """Whether the steps include those that an earlier job took."""

    def skip(self) -> None:
        """Note that text was neither read nor scanned. A run's first step may have been in it."""
        if self._run and self._run.first is not None and self._run.origin is None:
            self._run = None

    def restarts_at(self, line: str) -> bool:
        """Take a line, and return whether it begins or ends a run, which voids the last count."""
        if not _MATTERS.search(line):
            return False
        self._banners |= {banner for banner in _BANNERS if re.search(banner, line)}
        self.recognised |= bool(re.search(f"{_ITERATES}|{_CAPPED}", line))
        self.resumed |= bool(re.search(_RESUMED, line))
        self._planned = max(self._planned, _number(_PLANNED, line) or 0)
        for pattern in _ORIGINS:
            if (origin := _number(pattern, line)) is not None:
                self._origins[pattern] = origin
        if self._run and re.search(_COUNTS_ANEW, line):
            self._run.first = 1
        for program in PROGRAMS:
            length = _number(program.length, line)
            if length is not None and program.banner in self._banners:
                self.recognised = True
                self._run = _Run(program, length, program.first)
                if length:  # `run 0` only prints the energies.
                    earlier = self._lengths[-_MOST_RUNS:] if program.adds_up else []
                    self._lengths = [*earlier, length]
                return True
        if re.search(f"{_OVER}|{_CAPPED}", line):
            self._run = None
            return True
        return False

    def count_in(self, line: str) -> Count | None:
        """Return the job's position if the line gives a step; with no total if that is in doubt."""
        if (run := self._run) is None or (step := _number(run.program.step, line)) is None:
            return None
        if run.origin is None:
            stated = self._origins.get(run.program.origin, 0)
            run.origin = stated if run.first is None else step - run.first
        done, total = step - run.origin, sum(self._lengths)
        looped = self._lengths.count(run.length) >= _LOOPED_RUNS or len(self._lengths) > _MOST_RUNS
        known = run.length and 0 <= done <= run.length and not looped and total >= self._planned
        return Count(STEP, total - run.length + done, total if known else None, sure=True)


def _number(pattern: str, line: str) -> float | None:
    match = re.search(pattern, line)
    try:
        return min(float(match["n"]), 1e30) if match else None
    except ValueError:
        return None
