% The right-hand column for MathWorks' plugin. talk.m has what runs in the ranks.
home = getenv('HOME_THERE');
has(jobdash.command('doctor'), 'hpc');

%% batch
x = 1;
address = 'me@localhost';
run = jobdash.submit(@f, {x}, 'nargout', 2, ...
  'cluster', 'hpc', 'name', 'fits', 'matlab', 'matlab/R2024b', ...
  'account', 'lab', 'partition', 'short', 'time', '5m', 'mail', address, ...
  'cpus', 4, 'mem', '2G', 'option', {'--no-requeue', '--qos=capped'});
run.wait();
[a, b] = run.results();
same({a, b}, {2, 4});
jobs = run.jobs();
ref = jobs(1).ref;
shown = jobdash.command('show', ref, '--json');
same({shown.account, shown.partition, shown.time_limit_seconds, shown.cpus, shown.memory_bytes, ...
  shown.qos}, {'lab', 'short', 300, 4, 2 * 2^30, 'capped'});
run = jobdash.submit('f(x)');
run.wait();
same(run.results(), 2);

setenv('A', 'from here');
w = struct('x', 7);
run = jobdash.submit('analyse.m', 'workspace', w, ...
  'upload', 'table.txt', 'path', '~/lib', 'workdir', '~/study', 'env', {'A'});
run.wait();
s = run.results();
same(s.y, {7, 5, 'from here', [home '/study'], 'there'});
jobdash.submit(@f, {x}, 'dry_run', true, 'verbose', true);

%% A time limit for a wait
run = jobdash.submit(@f, {x}, 'partition', 'parked');
[ok, ended] = run.wait('timeout', 2);
assert(~ok && ~ended);
fails(@() run.wait('timeout', '1s'), 'jobdash:timeout', 'It goes on');
run.cancel();

%% Independent tasks
inputs = {1, -2};
run = jobdash.map(@f, inputs, 'wait', false, 'max_running', 1);
ok = run.wait();
assert(~ok);
[ok, ended] = run.wait('timeout', 0);
assert(~ok && ended);
status = run.status();
assert(status.state, 'failed');
jobs = run.jobs();
same({jobs.state}, {'completed', 'failed'});
failed = run.failures();
same({failed.input, failed.message}, {2, 'x must be positive'});
has(evalc('run.why()'), 'x must be positive');
k = 1;
text = run.logs(k);
has(text, 'got 1');
run.restart();
assert(~run.wait());
later = run.jobs();
same(strcmp({later.ref}, {jobs.ref}), [true false]);
again = jobdash.Run(strtrim(jobdash.command('rerun', run.ref, '--yes')));
assert(~again.wait());
same(again.results(), {2, []});

f = @(x) getenv('JOBDASH_TASK');
g = @(x) getenv('JOBDASH_RUN');
out = jobdash.map({f, g}, inputs, 'name', 'two');
same(out{1}, '0');
has(out{2}, 'two');
clear f g

%% Ranks
x = 10;
run = jobdash.submit(@talk, {x}, 'ntasks', 3, 'launcher_option', '--cpu-bind=none');
run.wait();
seen = cell2mat(run.results());
same({seen.neighbour; seen.anyone}, {30, 10, 20; [3 3], [1 1], [2 2]});
same(seen(2).all, {3, 6, [3; 1; 2]});
same(unique({seen.binding}), {'none'});

%% Finding, cancelling and deleting
found = jobdash.runs();
assert(any(strcmp({found.ref}, 'hpc:fits')));
run = jobdash.Run('hpc:fits');
same(run.results(), 2);
run = jobdash.map(@f, inputs, 'wait', false, 'partition', 'parked');
run.cancel(k);
jobs = run.jobs();
same(strcmp({jobs.state}, 'pending'), [false true]);
run.cancel(); run.clean();
assert(numel(jobdash.runs()), numel(found));
jobdash.command('clean', '--older-than', '0', '--yes');
assert(isempty(jobdash.runs()));
