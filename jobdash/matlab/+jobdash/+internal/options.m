function options = options(pairs, varargin)
% NAME, VALUE pairs over their defaults, as a struct. 'per_job', 'per-job' and 'PerJob' are one.
  if mod(numel(pairs), 2) ~= 0
    error('jobdash:usage', 'Options come in pairs, like ''mem'', ''8G''. The last has no value.');
  end
  options = struct();
  pairs = [varargin pairs];
  for at = 1:2:numel(pairs)
    name = '';
    if ischar(pairs{at}) || isstring(pairs{at})
      name = lower(regexprep(char(pairs{at}), '[-_]', ''));
    end
    if strcmp(name, 'continue')  % The flag's name is a keyword here.
      name = 'continuations';
    end
    if ~isvarname(name)
      error('jobdash:unknownOption', ['Option %d has no valid name. Give pairs like ''mem'', ' ...
        '''8G'', after the cell arrays.'], (at + 1 - numel(varargin)) / 2);
    end
    value = pairs{at + 1};
    if isa(value, 'duration')
      value = cellstr(compose('%ds', ceil(seconds(value))));
    end
    if isa(value, 'jobdash.Run')
      value = {value.ref};
    elseif iscell(value)
      runs = cellfun(@(each) isa(each, 'jobdash.Run'), value);
      value(runs) = cellfun(@(run) run.ref, value(runs), 'UniformOutput', false);
    end
    options.(name) = value;
  end
end
