"""When a real run of Cromwell or Parsl counts as ended, for `wait` and `watch`."""

from pathlib import Path

from jobdash.cluster.endings import Doubt, SeriesCheck


async def doubt_about_last_series(cluster):
    await cluster.tracker.refresh()
    jobs = [job for job in cluster.jobs if job.series == cluster.jobs[-1].series]
    [doubt] = await SeriesCheck().doubts(cluster.poller, [jobs])
    return doubt


async def test_not_before_every_calls_return_code_is_read(captured, here, monkeypatch):
    monkeypatch.setattr("jobdash.cluster.endings._USUAL_STEP_GAP_SECONDS", -60)
    rc = Path(captured("cromwell")[0].workdir, "execution/rc")
    rc.unlink()
    assert await doubt_about_last_series(here) is Doubt.BETWEEN_STEPS
    rc.write_text("0\n")
    assert await doubt_about_last_series(here) is Doubt.LAST_STEP_UNSEEN


async def test_not_while_parsl_may_submit_another_worker(captured, here, tmp_path):
    captured("parsl")
    assert await doubt_about_last_series(here) is Doubt.LAST_STEP_UNSEEN
    log = tmp_path / "pool/runinfo/002/parsl.log"
    log.write_text(log.read_text().partition("DFK cleanup initiated")[0])
    assert await doubt_about_last_series(here) is Doubt.BETWEEN_STEPS
