"""Mending the code of a run that MATLAB's prompt made, and restarting it."""

import json

import pytest

from tests.features.runs.places import cli

FIT = """function y = fit(x, model)
  fclose(fopen(sprintf('%s.%d.%d', getenv('CALLS'), x, getpid()), 'w'));
  fprintf('subject %d\\n', x);
  y = pick(x) + model(end);
end
"""
BROKEN = "function y = pick(x)\n table = [1 2 3];\n y = table(x);\nend\n"
MENDED = "function y = pick(x)\n y = tenfold(x);\nend\n"
TENFOLD = "function y = tenfold(x)\n y = 10 * x;\nend\n"
FAILING = """run = jobdash.map(@pick, {1, 4}, 'name', 'r', 'workdir', 'out', 'wait', false);
  assert(~run.wait());"""


@pytest.mark.parametrize("kind", ["slurm", "htcondor", "local"])
@pytest.mark.long_for("local", "htcondor")
def test_a_mended_map_redoes_only_what_failed(request, octave, write, kind):
    place = (
        request.getfixturevalue("local")()
        if kind == "local"
        else request.getfixturevalue("remote")("transfer" if kind == "htcondor" else kind)
    )
    write({"fit.m": FIT, "pick.m": BROKEN, "mended.txt": MENDED, "lib/tenfold.m": TENFOLD})
    said = octave(f"""
        model = 100 * ones(400);  % Large enough to travel in a file of its own.
        fails(@() jobdash.map(@(x) fit(x, model), {{1, 4, 2, 3}}, 'name', 'r', 'per_job', 2, ...
          'env', struct('CALLS', '{place.home}/calls')), 'jobdash:callFailed', 'Input 2 of c:r');
        run = jobdash.Run('c:r');
        run.why();
        copyfile('mended.txt', 'pick.m');
        addpath('lib');
        run.restart('edited', true);
        run.wait();
        same(run.results(), {{101, 140, 102, 103}});
        assert(~isempty(strfind(run.logs(1), 'subject 1')));
        assert(isempty(strfind(run.logs(2), 'failed')));
    """)
    assert "jobdash: input 2 failed" in said and "inputs 1-2 (" in said
    assert "jobdash.Run('c:r').restart('edited', true)" in said
    assert "Changed: pick.m, tenfold.m." in said
    calls = sorted(
        int(each.name.split(".")[1]) for each in place.path("calls").parent.glob("calls.*")
    )
    assert calls == [1, 2, 3, 4, 4]


def test_the_shell_restarts_and_reruns_it_too(local, octave, write, here):
    place = local()
    write({"pick.m": "function y = pick(x)\n y = x * numel(magic(x));\nend", "magic.m": "oops"})
    octave(FAILING)
    (here / "magic.m").unlink()  # It hid Octave's own, and must go from the cluster too.
    assert "magic.m (no longer needed)" in cli("restart", "c:r", "--dry-run").stdout
    cli("restart", "c:r", "--edited", "--yes")
    cli("wait", "c:r")
    assert place.results() == [1, 64]

    write({"pick.m": MENDED, "tenfold.m": TENFOLD})
    rerun = cli("rerun", "c:r", "--edited", "--yes").stdout.strip()
    cli("wait", rerun)
    assert place.results(rerun.removeprefix("c:")) == [10, 40]


def test_local_functions_prompt_functions_and_scripts_are_read_again(local, octave, write):
    local()
    study = """function run = study()
      run = jobdash.map(@inner, {2}, 'wait', false);
    end
    function y = inner(x)
      y = BODY;
    end"""
    write(
        {
            "study.m": study.replace("BODY", "x(5)"),
            "study.txt": study.replace("BODY", "-x"),
            "total.m": "sum = data(5);",
            "total.txt": "sum = data(1);",
        }
    )
    octave("""
        eval('function y = typed(x), y = x(5); end');
        runs = {study(), jobdash.map(@typed, {3}, 'wait', false), ...
          jobdash.submit('total', 'workspace', struct('data', 4))};
        assert(~any(cellfun(@(run) run.wait(), runs)));
        copyfile('study.txt', 'study.m');
        copyfile('total.txt', 'total.m');
        eval('function y = typed(x), y = 2 * x; end');
        cellfun(@(run) run.restart('edited', true), runs);
        cellfun(@(run) run.wait(), runs);
        same(cellfun(@(run) {run.results()}, runs), {{-2}, {6}, struct('sum', 4)});
    """)


def test_code_that_is_gone_or_elsewhere_is_not_guessed(local, octave, write, here):
    place = local()
    write({"notes": "", "pick.m": BROKEN, "other/pick.m": "function y = pick(x)\n y = -x;\nend"})
    octave(f"""
        run = jobdash.map(@pick, {{1, 4}}, 'name', 'r', 'upload', 'notes', 'wait', false);
        assert(~run.wait());
        movefile('pick.m', 'away.txt');
        fails(@() run.restart('edited', true), 'jobdash:failed', 'pick is no longer where');
        movefile('away.txt', 'pick.m');
        cd('other');
        fails(@() run.restart('edited', true), 'jobdash:failed', 'now finds {here}/other/pick.m');
        run.restart('edited', true, 'trust', true);
        run.wait();
    """)
    assert place.results() == [1, -4]


def test_a_local_function_in_a_copy_or_a_new_global_is_a_doubt(local, octave, write):
    local()
    main = """function run = main()
      run = jobdash.map(@inner, {2}, 'wait', false, 'workdir', '../out');
    end
    function y = inner(x)
      BODY;
    end"""
    write(
        {
            "v1/main.m": main.replace("BODY", "y = x(5)"),
            "v2/main.m": main.replace("BODY", "global cache; y = -x"),
        }
    )
    octave("""
        cd v1; run = main(); assert(~run.wait()); cd ../v2
        fails(@() run.restart('edited', true), 'jobdash:failed', 'v1/main.m, but MATLAB now finds');
        fails(@() run.restart('edited', true), 'jobdash:failed', 'declares the global cache');
        run.restart('edited', true, 'trust', true);
        run.wait();
        same(run.results(), {-2});
    """)


def test_a_stale_copy_in_the_work_folder_is_never_run(local, octave, write, here):
    local()
    write(
        {"pick.m": BROKEN, "far/pick.m": BROKEN, "mended.txt": TENFOLD.replace("tenfold", "pick")}
    )
    octave(f"""
        far = {{'workdir', '{here}/far'}};
        run = jobdash.map(@pick, {{4}}, far{{:}}, 'wait', false);
        assert(~run.wait());
        copyfile('mended.txt', 'pick.m');
        fails(@() run.restart('edited', true), 'jobdash:failed', 'far has another pick.m');
        fails(@() jobdash.map(@pick, {{4}}, far{{:}}), 'jobdash:usage', 'far has another pick.m');
        same(jobdash.map(@pick, {{4}}, far{{:}}, 'upload', 'pick.m'), {{40}});
    """)


def test_a_changed_list_of_sources_needs_consent(local, octave, write, here):
    place = local()
    write({"pick.m": BROKEN, "private work/pick.m": MENDED})
    octave(FAILING)
    file = place.folder() / "_code/sources.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"folders": [str(here / "private work")]})
    )
    refused = cli("restart", "c:r", "--edited", "--yes", status=1)
    assert f"would send {here}/private work" in refused.stderr
    assert "tenfold" not in next(place.folder().rglob("pick.m")).read_text()
