"""The samples of a run, by figure, number of jobs and program."""

from collections import defaultdict
from statistics import median


class Results:
    def __init__(self):
        self._samples = defaultdict(list)

    def add(self, figure, size, program, *values):
        self._samples[figure, size, program] += values

    def samples(self, figure, size, program):
        return self._samples.get((figure, size, program), [])

    def best(self, figure, size, *programs, summary=median):
        """The lowest of these programs' figures; None unless all of them were measured."""
        each = [self.samples(figure, size, program) for program in programs]
        return min(map(summary, each)) if all(each) else None
