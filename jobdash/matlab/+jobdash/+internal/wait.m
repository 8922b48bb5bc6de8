function reply = wait(request, throws, folder)
% Waits for the run `request.ref`. On Windows Ctrl-C may not reach a command, so there the wait
% comes back every half minute. A reply that has a message but has not ended is a timeout.
  if nargin < 3
    [folder, remover] = jobdash.internal.scratch();
  end
  request.verb = 'wait';
  request.seconds = 30 * ispc;
  reply = struct('ended', false, 'message', '');
  began = tic;
  while ~reply.ended && isempty(reply.message)
    request.waited = toc(began);
    reply = jobdash.internal.ask(request, folder);
  end
  if throws && ~reply.ended
    error('jobdash:timeout', '%s', reply.message);
  end
  if throws && ~isempty(reply.message)
    failure = struct('identifier', 'jobdash:callFailed', 'message', reply.message);
    if ~isempty(reply.stack)
      failure.stack = arrayfun(@as_frame, reply.stack(:));
    end
    error(failure);
  end
end

function frame = as_frame(remote)
% With this machine's copy of the file, which the editor can open.
  frame = struct('file', '', 'name', remote.name, 'line', remote.line);
  name = regexp(remote.name, '^[\w.]+', 'match', 'once');
  if ~isempty(name)
    frame.file = which(name);
  end
  if jobdash.internal.is_octave()
    frame.column = -1;
  end
end
