function outputs = values(ref, options, wanted, waits)
% A cell for each output, with the run's values.
  [folder, remover] = jobdash.internal.scratch();
  request = struct('verb', 'values', 'ref', ref, 'options', options, 'wanted', wanted);
  if waits
    reply = jobdash.internal.wait(request, true, folder);
  else
    reply = jobdash.internal.ask(request, folder);
  end
  saved = load(fullfile(folder, 'values.mat'));
  found = saved.values;
  if isfield(saved, 'files')
    for at = reshape(find(~cellfun('isempty', saved.files)), 1, [])
      apart = load(fullfile(folder, saved.files{at}));
      found{at} = apart.value;
    end
  end
  found = jobdash.internal.unpack(found);
  outputs = repmat({cell(size(found))}, 1, wanted);
  if reply.outputs > 1
    for at = 1:wanted
      outputs{at}(saved.succeeded) = ...
        cellfun(@(each) each{at}, found(saved.succeeded), 'UniformOutput', false);
    end
  elseif reply.outputs ~= 0
    outputs = {found};
  end
  if reply.single
    outputs = [outputs{:}];
  end
  if ~isempty(reply.missing)
    warning('jobdash:missingValues', '%s', reply.missing);
  end
  if reply.deletes
    % Only now, since loading can fail. If deleting fails, the caller must still get the values.
    try
      jobdash.internal.ask(struct('verb', 'loaded', 'ref', ref, 'collected', reply.collected));
    catch failure
      warning('jobdash:notDeleted', '%s', failure.message);
    end
  end
end
