classdef Run
%RUN A run on a cluster: what jobdash.submit returns, and jobdash.map with 'wait', false.
%   RUN = jobdash.Run(REF) picks one up in any session. Its methods:
%     status     a struct: `state`, and the `counts` of its jobs by state
%     jobs       a struct for each input's job: input, ref, state, nodes, seconds, memory_bytes
%     logs       print what an input printed, or open that in the editor
%     wait       wait for the end, and throw the first failure; OK = wait(RUN) throws none
%     results    the values, as jobdash.results returns them
%     failures   a struct for each call that has no value: input, message, identifier, stack
%     restart    run again what failed; with 'edited', true, using your code as it is now
%     cancel     cancel its jobs
%     why        say why jobs wait or failed
%     report     show what the jobs used
%     fetch      download logs and files, and return the folder
%     clean      delete the run from the cluster
%   From `restart` on, they take the flags of the command of that name as NAME, VALUE.
%   Inputs count from 1.
%
%   Example:
%     run = jobdash.map(@fit, data, 'name', 'fits', 'wait', false);
%     if ~run.wait()
%       run.restart('mem', '2x');
%       run.wait();
%     end
%     out = run.results();
%
%   See also jobdash.map, jobdash.submit, jobdash.runs.

  properties (SetAccess = private)
    ref  % CLUSTER:NAME, as the commands and the dashboard know the run
  end

  methods
    function run = Run(ref)
      if isa(ref, 'jobdash.Run')
        ref = ref.ref;
      elseif ~ischar(ref) && ~isstring(ref)
        error('jobdash:usage', 'A run is named by text, like ''hpc:fits''. See jobdash.runs().');
      end
      run.ref = char(ref);
    end

    function found = status(run)
      %STATUS A struct with the run's `state`, and the `counts` of its jobs by state.
      %   Example: disp(run.status())
      found = jobdash.internal.ask(struct('verb', 'status', 'ref', run.ref));
    end

    function found = jobs(run)
      %JOBS A struct for each input's job: input, ref, state, nodes, seconds and memory_bytes.
      %   What is not known is []. Example: jobs = run.jobs(); max([jobs.seconds])
      reply = jobdash.internal.ask(struct('verb', 'jobs', 'ref', run.ref));
      found = reply.jobs;
    end

    function text = logs(run, varargin)
      %LOGS Print what an input printed, and its errors; or return that text.
      %   run.logs(K) takes the numbers of inputs. With none, it shows the first that failed.
      %   run.logs(K, 'edit', true) opens a copy in the editor.
      request = request_for(run, 'logs', varargin);
      request.returned = nargout > 0;
      reply = jobdash.internal.ask(request);
      if ~isempty(reply.file)
        edit(reply.file);
      end
      if nargout > 0
        text = reply.text;
      else
        fprintf('%s', reply.text);
      end
    end

    function [ok, ended] = wait(run, varargin)
      %WAIT Wait for the end, and throw the first failure. With an output, say if all succeeded.
      %   With 'verbose', true it shows a line for each running job, with its last message.
      %   With 'timeout', 60 it gives up after so many seconds, and the jobs go on. It then throws
      %   jobdash:timeout or, with outputs, returns false for both.
      %   Example: if ~run.wait(), run.why(); end
      request = struct('ref', run.ref, 'options', jobdash.internal.options(varargin));
      reply = jobdash.internal.wait(request, nargout == 0);
      if nargout > 0
        ok = isempty(reply.message);
        ended = logical(reply.ended);
      end
    end

    function varargout = results(run, varargin)
      %RESULTS The values that are there now. See jobdash.results.
      %   Example: out = run.results()
      options = jobdash.internal.options(varargin, 'collect', true);
      varargout = jobdash.internal.values(run.ref, options, max(nargout, 1), false);
    end

    function found = failures(run)
      %FAILURES A struct for each call that has no value: input, message, identifier and stack.
      %   Example: failed = run.failures(); disp([failed.input])
      reply = jobdash.internal.ask(struct('verb', 'failures', 'ref', run.ref));
      found = reply.failures;
      if isempty(found)
        found = struct('input', {}, 'message', {}, 'identifier', {}, 'stack', {});
      end
    end

    function restart(run, varargin)
      %RESTART Run again only what failed.
      %   run.restart('edited', true) first sends the function, and the code that it needs, as they
      %   are now. run.restart(K, ...) restarts only the jobs of the inputs K.
      %   Example: run.restart('mem', '2x')
      request = request_for(run, 'restart', varargin, 'yes', true);
      if isfield(request.options, 'edited')
        request = with_search_path(request);
      end
      reply = jobdash.internal.ask(request);
      fprintf('%s', reply.text);
    end

    function cancel(run, varargin)
      %CANCEL Cancel the jobs that have not ended, or with run.cancel(K) those of the inputs K.
      %   Example: run.cancel()
      fprintf('%s', command(run, 'cancel', varargin, 'yes', true));
    end

    function clean(run, varargin)
      %CLEAN Delete the run from the cluster, with its logs and values.
      %   Example: run.clean()
      fprintf('%s', command(run, 'clean', varargin, 'yes', true));
    end

    function why(run, varargin)
      %WHY Say why jobs wait or failed, and what to do. run.why(K) is for the inputs K.
      %   Example: run.why()
      fprintf('%s', command(run, 'why', varargin));
    end

    function text = report(run, varargin)
      %REPORT Show what the jobs used, and what to ask for next time; or return that text.
      %   Example: run.report()
      printed = command(run, 'report', varargin);
      if nargout > 0
        text = printed;
      else
        fprintf('%s', printed);
      end
    end

    function folder = fetch(run, varargin)
      %FETCH Download the logs and the files that the jobs wrote, and return the folder.
      %   Example: folder = run.fetch('to', 'results', 'only', '*.mat')
      folder = strtrim(command(run, 'fetch', varargin));
    end
  end

  methods (Access = private)
    function text = command(run, varargin)
      reply = jobdash.internal.ask(request_for(run, varargin{:}));
      text = reply.text;
    end

    function request = request_for(run, verb, given, varargin)
      % `given` is what the user passed: options, perhaps after the numbers of some inputs.
      request = struct('verb', verb, 'ref', run.ref);
      if ~isempty(given) && isnumeric(given{1})
        request.inputs = num2cell(given{1}(:)');
        given(1) = [];
      end
      request.options = jobdash.internal.options(given, varargin{:});
    end
  end
end

function request = with_search_path(request)
% Tells jobdash where this session finds code now, and in Octave what its prompt now defines.
  [~, found] = jobdash.internal.pack([]);
  if jobdash.internal.is_octave()
    sent = jobdash.internal.ask(struct('verb', 'code', 'ref', request.ref));
    found.handles = {struct('text', sent.code, 'variables', {{}})};
  end
  request = jobdash.internal.describe_code(request, found);
end
