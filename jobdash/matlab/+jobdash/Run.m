classdef Run
%RUN A run on a cluster: what jobdash.submit returns, and jobdash.map with 'wait', false.
%   RUN = jobdash.Run(REF) picks one up in any session. Its methods:
%     status     a struct: `state`, and the `counts` of its jobs by state
%     wait       wait for the end, and throw the first failure; OK = wait(RUN) throws none
%     results    the values, as jobdash.results returns them
%     failures   a struct for each call that has no value: input, message, identifier, stack
%     restart    run again what failed
%     cancel     cancel its jobs
%     why        say why jobs wait or failed
%     report     show what the jobs used
%     fetch      download logs and files, and return the folder
%     clean      delete the run from the cluster
%   From `restart` on, they take the flags of the command of that name as NAME, VALUE.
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

    function ok = wait(run)
      %WAIT Wait for the end, and throw the first failure. With an output, say if all succeeded.
      %   Example: if ~run.wait(), run.why(); end
      reply = jobdash.internal.wait(struct('ref', run.ref), nargout == 0);
      if nargout > 0
        ok = isempty(reply.message);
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
      %   Example: run.restart('mem', '2x')
      fprintf('%s', command(run, 'restart', [{'yes', true} varargin]));
    end

    function cancel(run, varargin)
      %CANCEL Cancel the jobs that have not ended.
      %   Example: run.cancel()
      fprintf('%s', command(run, 'cancel', [{'yes', true} varargin]));
    end

    function clean(run, varargin)
      %CLEAN Delete the run from the cluster, with its logs and values.
      %   Example: run.clean()
      fprintf('%s', command(run, 'clean', [{'yes', true} varargin]));
    end

    function why(run, varargin)
      %WHY Say why jobs wait or failed, and what to do.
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
      %   Example: folder = run.fetch('to', 'results')
      folder = strtrim(command(run, 'fetch', varargin));
    end
  end

  methods (Access = private)
    function text = command(run, verb, pairs)
      options = jobdash.internal.options(pairs);
      reply = jobdash.internal.ask(struct('verb', verb, 'ref', run.ref, 'options', options));
      text = reply.text;
    end
  end
end
