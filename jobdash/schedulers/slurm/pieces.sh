# shellcheck shell=sh disable=SC2154,SC2034
# Slurm's part of a job that runs in pieces: it requeues itself. See features/runs/node/pieces.sh.

jd_find_job() {
  # job_setup may change the PATH.
  jd_scontrol=$(command -v scontrol) ||
    jd_die "--continue and --signal need scontrol, which is not on this node's PATH"
  jd_ranks_signalled=''
  jd_job=$SLURM_JOB_ID
  [ -z "$SLURM_ARRAY_JOB_ID" ] || jd_job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  jd_ends_at=${SLURM_JOB_END_TIME:-$(jd_ask_end)} # Slurm sets it from 23.02.
  [ -n "$jd_ends_at" ] || jd_die "squeue did not say when this job's time limit ends"
}

jd_slurm() { PATH=$PATH:${jd_scontrol%/*} SLURM_TIME_FORMAT=%s "$@" </dev/null; }
jd_ask_end() { jd_slurm squeue -h -j "$jd_job" -o %e; }

# The ranks are no children of srun, which passes on only some signals.
jd_signal_ranks() {
  [ "$1" = srun ] || return
  [ -n "$jd_ranks_signalled" ] || jd_slurm scancel "--signal=$jd_signal" "$jd_job"
  jd_ranks_signalled=1
}

# A busy controller may not answer, so it is asked for as long as there is time.
jd_go_on() {
  while :; do
    # A requeue would revive a job that has just been cancelled.
    case $(jd_slurm squeue -h -t all -j "$jd_job" -o %T) in '' | RUNNING) ;; *) exit 143 ;; esac
    [ -z "$jd_ending" ] || exit 143
    trap '' TERM # The requeue sends it.
    if jd_slurm scontrol requeue "$jd_job"; then
      # It would otherwise wait two minutes.
      jd_slurm scontrol update "JobId=$jd_job" StartTime=now+3 >/dev/null 2>&1
      exit 143
    fi
    trap 'jd_ending=1' TERM
    [ "$(jd_seconds_left)" -gt 0 ] || break
    sleep 5
  done
  jd_say "Slurm refused to requeue the job"
  jd_time_out
}

# Only Slurm itself can mark the job as out of time. It looks every 30 seconds.
jd_time_out() {
  while [ -z "$jd_ending" ] && [ "$(jd_seconds_left)" -gt -65 ]; do sleep 1; done
  exit 124
}

jd_exit_code() { echo "$1"; }
