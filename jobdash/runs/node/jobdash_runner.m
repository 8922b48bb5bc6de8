function jobdash_runner(name, outputs, licences)
% Calls a function on the inputs that jobdash.sh lists, in MATLAB or Octave.
% A value goes to N.mat, as the variable `value`, and then to N.json. An error goes to N.err.
  temp = getenv('JOBDASH_TEMP');
  todo = sscanf(fileread(fullfile(temp, 'todo')), '%d');
  cellfun(@await_licence, licences);
  lines = strsplit(fileread(getenv('JOBDASH_INPUTS')), newline);
  first = str2double(getenv('JOBDASH_FIRST'));
  results = getenv('JOBDASH_RESULTS');
  for number = todo'
    task = sprintf('%d', number);
    setenv('JOBDASH_TASK', task);
    write_text(fullfile(temp, 'current'), task);
    call(name, outputs, lines{number - first + 1}, results, task);
    write_text(fullfile(temp, 'current'), '');
  end
end

function call(name, outputs, line, results, task)
  partial = fullfile(results, ['.' task '.mat']);
  result = fullfile(results, task);
  try
    args = struct2cell(jsondecode(line));
    value = cell(1, outputs);
    if outputs == 0
      feval(name, args{:});
    else
      [value{:}] = feval(name, args{:});
    end
    if outputs == 1
      value = value{1};
    end
    save(partial, 'value', '-v7');
    move(partial, [result '.mat']);
    write_text(partial, [as_json(value) newline]);
    move(partial, [result '.json']);
  catch failure
    text = sprintf('error: %s\n', failure.message);
    for frame = failure.stack(1:end - 2)'
      text = [text sprintf('    in %s at line %d\n', frame.name, frame.line)];
    end
    fprintf(2, 'jobdash: input %s failed\n%s', task, text);
    write_text(partial, text);
    move(partial, [result '.err']);
  end
end

function text = as_json(value)
  try
    text = jsonencode(value);
  catch
    text = jsonencode(strtrim(evalc('disp(value)')));
  end
end

function await_licence(feature)
  if ~license('test', feature)
    error('There is no licence for %s here. Check the name given to --license.', feature);
  end
  delay = 1;
  while ~license('checkout', feature)
    fprintf('jobdash: waiting for a licence for %s\n', feature);
    pause(delay);
    delay = min(2 * delay, 60);
  end
end

function write_text(path, text)
  file = fopen(path, 'w', 'native', 'UTF-8');
  fprintf(file, '%s', text);
  if fclose(file) ~= 0
    error('Cannot write %s.', path);
  end
end

function move(from, to)
  % Octave's movefile goes through a shell.
  if exist('OCTAVE_VERSION', 'builtin')
    rename(from, to);
  else
    movefile(from, to, 'f');
  end
end
