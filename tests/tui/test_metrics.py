"""The chart of the metrics dialog."""

from jobdash.features.logs.metrics import Point
from jobdash.features.logs.ranking import Ranking
from jobdash.features.logs.sampling import JobMetrics
from jobdash.tui.dialogs.metrics import _Chart
from tests.tui.test_screen import HPC


def test_a_small_chart_survives_a_job_that_lacks_the_figure():
    having = JobMetrics(HPC.jobs[0], {"lr": [Point(0, 1.0)]}, sampled=False)
    chart = _Chart(None)
    chart.ranking = Ranking((having, JobMetrics(HPC.jobs[1], {}, sampled=False)), ("lr",), "lr")
    chart.cursor, chart.message = 1, ""
    chart.under_cursor = lambda line: line
    assert chart.draw(80, 10)
