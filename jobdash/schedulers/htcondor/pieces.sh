# shellcheck shell=sh disable=SC2154,SC2034
# HTCondor's part of a job that runs in pieces: it exits with a code that pieces.py gives a meaning.
# See features/runs/node/pieces.sh.

jd_from_ad() { sed -n "s/^$1 = \([0-9]*\)\$/\1/p" "$_CONDOR_JOB_AD"; }

jd_find_job() {
  jd_job=$(jd_from_ad ClusterId).$(jd_from_ad ProcId)
  jd_limit=$(jd_from_ad AllowedJobDuration) jd_since=$(jd_from_ad JobCurrentStartDate)
  jd_limit=${jd_limit:-$(jd_from_ad MaxRuntime)}
  [ -n "$jd_limit" ] || jd_die "--continue and --signal need a time limit; give it with --time"
  jd_ends_at=$((${jd_since:-$jd_began} + jd_limit))
  # HTCondor empties the logs at each start, so the earlier pieces' text is put back.
  jd_stdout=$(readlink /proc/$$/fd/1) jd_stderr=$(readlink /proc/$$/fd/2)
  jd_kept_logs=$jd_run/_state/log.$jd_job
  cat "$jd_kept_logs.out" 2>/dev/null
  { cat "$jd_kept_logs.err" >&4; } 4>&2 2>/dev/null
}

jd_ask_end() { :; }
jd_signal_ranks() { false; }

jd_go_on() {
  sleep 1 # A map's output passes through tee.
  [ ! -f "$jd_stdout" ] || cp "$jd_stdout" "$jd_kept_logs.out"
  [ ! -f "$jd_stderr" ] || [ "$jd_stderr" = "$jd_stdout" ] || cp "$jd_stderr" "$jd_kept_logs.err"
  exit 211
}

# If HTCondor held the job for its time, it would not bring back what the program has saved.
jd_time_out() { exit 212; }

jd_exit_code() {
  case $1 in
  211 | 212) jd_say "the program exited with status $1"; echo 1 ;;
  *) echo "$1" ;;
  esac
}
