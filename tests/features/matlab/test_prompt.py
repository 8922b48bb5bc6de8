"""What MATLAB's prompt shows of a run: logs, messages, hints and help."""

import re

import pytest

from jobdash.features.matlab.input_logs import _Output, _part_of
from jobdash.features.matlab.wording import flags_as_options
from tests.features.runs.places import cli

NOISY = """function y = noisy(x)
  fprintf('out %d', x);
  if x ~= 1, fprintf(2, 'err %d\\n', x); end
  if x == 3, error('bad three'); end
  if x == 4, exit(7); end
  y = x;
end
"""
EDITOR = "function edit(file)\n fprintf('<%s>', fileread(file)); delete(file);\nend"


def test_each_input_of_a_job_has_its_own_log(local, octave, write):
    local()
    write({"noisy.m": NOISY, "editor/edit.m": EDITOR})
    said = octave("""
        run = jobdash.map(@noisy, num2cell(1:5), 'name', 'r', 'per_job', 5, 'wait', false);
        assert(~run.wait());
        lines = @(text) strsplit(strtrim(text), newline)(2:end);
        same(lines(run.logs(1)), {'--- output', 'out 1'});
        same(lines(run.logs(2)), {'--- output', 'out 2', '--- errors', 'err 2'});
        same(lines(run.logs())(2:6), ...
          {'out 3', '--- errors', 'err 3', 'jobdash: input 3 failed', 'error: bad three'});
        same(lines(run.logs(4))(4:5), ...
          {'err 4', 'jobdash: the interpreter ended with status 7 on input 4'});
        assert(~isempty(strfind(jobdash.command('logs', 'c:r'), 'out 5')));
        fails(@() jobdash.map(@(x) x + 1, {1}, 'nargout', 2), 'jobdash:callFailed', 'Each output');
        addpath('editor');
        run.logs(5, 'edit', true);
        run.restart('env', 'JOBDASH_MATLAB=nope');
        assert(~run.wait());
        assert(~isempty(strfind(run.logs(3), 'cannot start MATLAB')));
        same(lines(run.logs(1)), {'--- output', 'out 1'});
        for number = {0, 6, 1.5}
          fails(@() run.logs(number{1}), 'jobdash:noSuchInput', 'from 1 to 5');
        end
    """)
    assert re.search(r"<Input 5 of c:r .*\n--- output\nout 5\n--- errors\nerr 5\n>", said)


def test_a_run_from_the_shell_counts_from_one_at_the_prompt(local, octave, write):
    local()
    write({"noisy.m": NOISY, "inputs.txt": "1\n3\n2\n"})
    cli("map", "--name", "r", "--inputs", "inputs.txt", "--matlab", "noisy.m", "--per-job=3")
    cli("wait", "c:r", status=1)
    assert "jobdash: input 1 failed" in cli("why", "c:r").stdout
    said = octave("run = jobdash.Run('c:r'); run.why(); run.logs(2); run.why(2);")
    assert said.count("jobdash: input 2 failed") == 3 and "input 1 failed" not in said
    assert "--- output\nout 3\n--- errors\nerr 3\n" in said
    assert ").restart(2, 'edited', true)" in said and ").logs(2)" in said


def test_ranks_that_drift_apart_keep_their_own_inputs():
    stdout = [
        "[rank 1] jobdash: start of input 1",
        "[rank 2] jobdash: start of input 1",
        "[rank 1] ajobdash: start of input 2",
        "[rank 2] b",
        "[rank 1] c",
        "[rank 2] jobdash: start of input 2",
    ]
    stderr = [
        "[rank 1] jobdash: end of input 1",
        "[rank 1] d",
        "[rank 2] e",
        "[rank 2] jobdash: end of input 1",
        "killed",
    ]
    log = _Output(stdout, stderr)
    assert _part_of(log, 1) == (["[rank 1] a", "[rank 2] b"], ["[rank 2] e"])
    assert _part_of(log, 2) == (["[rank 1] c"], ["[rank 1] d", "killed"])
    assert _part_of(log, 3) is None


def test_a_verbose_map_shows_messages_and_ends_with_a_summary(local, octave, write, here):
    local()
    wait = f"system('until [ -e {here}/go ]; do sleep 0.1; done');"
    say = "fprintf('subject %d\\n  fold 7 of 10\\n', x);"
    write({"slow.m": f"function y = slow(x)\n {say}\n {wait}\n y = x;\nend"})
    with octave.start("jobdash.map(@slow, {3}, 'name', 'r', 'verbose', true);") as session:
        wanted = r"  input 1  \d:\d\d  subject 3 · fold 7 of 10"
        assert any(re.match(wanted, line) for line in session.stdout)
        (here / "go").touch()
        assert re.search(r"c:r: 1 call in \d+s; .*peak memory", session.stdout.read())


@pytest.mark.parametrize("kind", ["slurm", "transfer"])
@pytest.mark.long_for("slurm")
def test_the_summary_has_the_gain_and_a_peak_that_sampling_misses(remote, octave, write, kind):
    remote(kind)
    write({"brief.m": "function brief(n)\n pause(1.5); x = ones(1, n); x(1) = 2;\nend"})
    said = octave("jobdash.map(@brief, {1, 2^25}, 'name', 'r', 'mem', '1G');")
    summary = said.strip().splitlines()[-1]
    found = re.fullmatch(
        r"c:r: 2 calls in (\d+)s, ([\d.]+)x as fast as in turn \((\d+)s\); "
        r"longest job \d+s, peak memory (?:at most )?([\d.]+) MB\.",
        summary,
    )
    assert found, summary
    assert float(found[2]) == pytest.approx(int(found[3]) / int(found[1]), abs=0.06)
    assert 256 < float(found[4]) < 800


def test_inputs_that_name_unsent_files_get_a_hint(remote, octave, write):
    remote("slurm")
    write({"data/a.txt": "1", "data/b.txt": "2"})
    said = octave("""
        files = {'none', struct('file', 'data/b.txt')};
        jobdash.map(@(x) x, files, 'dry_run', true);
        disp('SENT');
        jobdash.map(@(x) x, files, 'upload', 'data', 'dry_run', true);
        jobdash.map(@(x) x, files, 'project', true, 'dry_run', true);
        jobdash.map(@(x) x, {'/etc/passwd', 'data'}, 'dry_run', true);
        disp('FAILED');
        fails(@() jobdash.map(@load, {'data/a.txt'}), 'jobdash:callFailed', ...
          'was not sent. Submit again with ''upload'', ''data/a.txt''');
    """)
    unsent, sent, failed = re.split("SENT|FAILED", said)
    assert "Input 2 names data/b.txt" in unsent and "add 'upload', 'data'." in unsent
    assert "names" not in sent
    assert "Input 1 names data/a.txt" in failed

    write({"files.txt": "data/a.txt\n"})
    plan = cli("map", "--inputs", "files.txt", "--dry-run", "--", "cat", "{}").stdout
    assert "Input 0 names data/a.txt" in plan and "add --upload data." in plan


def test_some_inputs_jobs_and_other_commands(remote, octave):
    remote("htcondor")
    said = octave("""
        help jobdash
        run = jobdash.map(@abs, {1, 2, 3}, 'name', 'r', 'option', 'hold = true', 'wait', false);
        assert(~isempty(strfind(run.logs(2), 'Input 2 of c:r has not started')));
        run.cancel(2);
        jobs = run.jobs();
        same({jobs.input; jobs.state}, {1 2 3; 'held' 'cancelled' 'held'});
        shown = jobdash.command('show', jobs(3).ref, '--json');
        assert(shown.label, 'input 3');
        fails(@() run.cancel(4), 'jobdash:noSuchInput', 'from 1 to 3');
        fails(@() run.fetch(1), 'jobdash:usage', 'whole run');
        fails(@() jobdash.command('shell', 'c:r'), 'jobdash:usage', 'use a terminal');
        fails(@() jobdash.command('cancel', 'c:r'), 'jobdash:usage', 'add --yes');
        fails(@() jobdash.map(@abs, {1, 2}, 'mem', {'1G', 'x'}), 'jobdash:usage', 'of input 2');
        run.cancel();
        run.cancel();
    """)
    assert re.search(r"jobdash\.map +- Call a function", said)


@pytest.mark.parametrize(
    ("message", "at_prompt"),
    [
        ("Instead, add --edited.", "Instead, add 'edited', true."),
        ("Add --trust to go on.", "Add 'trust', true to go on."),
        ("Try --mem 2x, or --time 1:30.", "Try 'mem', '2x', or 'time', '1:30'."),
        ("Send it with --upload and wait.", "Send it with 'upload' and wait."),
        ("Add --upload 'my data'.", "Add 'upload', 'my data'."),
        ("Add --upload data/s1.mat, or not.", "Add 'upload', 'data/s1.mat', or not."),
        ("Leave out --per-job.", "Leave out 'per_job'."),
        ("Use `jobdash rerun --edited`.", "Use `jobdash rerun --edited`."),
        ("It has no file a--b.", "It has no file a--b."),
    ],
)
def test_flags_become_options(message, at_prompt):
    assert flags_as_options(message) == at_prompt


def test_a_run_stands_for_its_ref_and_continue_is_an_option(local, octave):
    local()
    octave("""
        first = jobdash.submit(@() fclose(fopen('made', 'w')), {}, 'name', 'first');
        assert(first.wait());
        found = jobdash.map(@(x) exist(x, 'file'), {'made'}, 'after', {first}, 'workdir_of', first);
        same(found, {2});
        for name = {'continue', 'continuations'}
          fails(@() jobdash.submit(@() 1, {}, name{1}, 1), 'jobdash:usage', 'no time limit');
        end
    """)
