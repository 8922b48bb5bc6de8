# shellcheck shell=sh
# Each probe prints a bounded part of a workflow manager's files.

# probe FUNCTION ARGUMENT...: run a probe in a subshell, so that it may cd and exit.
probe() {
  [ "$1" != nextflow_task ] || index_nextflow "$5"
  (
    export LC_ALL=C
    "$@"
  )
} 2>/dev/null

# index_nextflow FOLDER: list in $submitted each job that the logs there name, after its log's name.
# It is kept for the next probe, as reading a long log once for each task would take minutes.
index_nextflow() {
  [ "$1" != "${indexed-}" ] || return 0
  indexed=$1
  submitted=$(cd "$1" && for log in .nextflow.log .nextflow.log.[1-9]; do
    head -c 268435456 "$log" | LC_ALL=C grep -ao '> jobId: [^;]*;' | sed "s/^/$log /"
  done)
}

# first_line FILE: print the start of the file's first line.
first_line() {
  read -r line <"$1"
  printf %.80s "$line"
}

# is_recent FILE: succeed if the file was written in the last half hour.
is_recent() {
  [ -n "$(find "$1" -mmin -30)" ]
}

# find_log TEXT LOG...: set $log to the first of these logs that has the text, or fail.
find_log() {
  text=$1
  shift
  for log; do
    head -c 268435456 "$log" | grep -qF -e "$text" && return
  done
  return 1
}

# cromwell_launch LOG SCRIPT: print whether the workflow that wrote a call's script is running.
# Cromwell deletes a workflow's log at its end, which makes the folder newer than the script.
# A log that it is set to keep marks only a success.
cromwell_launch() {
  # shellcheck disable=SC3013 # dash, bash and BusyBox all have -nt.
  if [ ! -f "$1" ]; then
    [ -f "$2" ] && [ "${1%/*}" -nt "$2" ] && echo ended
  elif tail -c 1048576 "$1" | grep -q ' - WorkflowExecutionActor-.* complete. Final Outputs'; then
    echo ended
  else
    echo running
  fi
}

# parsl_launch LOG WORKER_FILE: print the log's age, and its lines on how the workflow ended.
parsl_launch() {
  # Without the worker's file, the log is that of a later launch.
  [ -f "$1" ] && [ -f "$2" ] || return
  if is_recent "$1"; then echo recent; else echo old; fi
  tail -c 1048576 "$1" | grep -aE 'Tasks in state |End of summary' | tail -n 30
  tail -c 65536 "$1" | grep -a 'Python is exiting with a DFK' || return
  head -c 268435456 "$1" | grep -a 'failed after [0-9]* retry attempts' | head -n 1
}

# nextflow_task FOLDER NUMBER FAILED LAUNCH_FOLDER TEXT: print facts on a task, and its header.
# NUMBER is empty, or the task's place in the array that FOLDER belongs to.
nextflow_task() {
  task=$1
  if [ -n "$2" ]; then
    task=$(head -c 1048576 "$1/.command.run" |
      sed -n '/^### *work-dirs:/,$s/^### *- *//p' | sed -n "$2p")
    [ -d "$task" ] && printf 'task %s\n' "$task"
  fi
  if found=$(printf '%s\n' "$submitted" | grep -aF -e "$5"); then
    log=$4/${found%% *}
    # The log's name changes with each launch. Its first line has the time at which it began.
    printf 'launch %s\n' "$(first_line "$log")"
    [ -z "$3" ] || nextflow_fate "$task" "$log"
  fi
  [ -d "$task" ] || return
  printf 'inputs %s\n' "$(head -c 1048576 "$task/.command.run" |
    sed -nE '/^nxf_stage\(\)/,/^}/s/^ *(ln|cp) //p' | sort | cksum)"
  echo '-- header'
  head -c 2048 "$task/.command.run"
}

# nextflow_fate TASK LOG: print whether Nextflow has ignored the task's failure, or may yet do so.
nextflow_fate() {
  hash=$(printf %.9s "${1#"${1%/*/*}"/}")
  case $(head -c 268435456 "$2" | grep -aF -e "[$hash] NOTE: " -e 'Execution complete -- Goodbye') in
    *'Error is ignored'*) echo fate ignored ;;
    '') ! is_recent "$2" || echo fate undecided ;;
  esac
}

# nextflow_launch FOLDER TEXT: if a log there has the text, print the folder and that log's run.
nextflow_launch() {
  cd "$1" && find_log "$2" .nextflow.log .nextflow.log.[1-9] && pwd || return
  name=$(head -c 1048576 "$log" | sed -n 's/.* - Run name: //p' | head -n 1)
  tail -c 1048576 .nextflow/history | grep -aF "$(printf '\t%s\t' "$name")" | tail -n 1
}

# snakemake_job FOLDER TEXT JOB_LOG: print the name of the launch's log, which has the text, and
# then the paths of the failed rule's logs. Either part is skipped if its argument is empty.
snakemake_job() {
  [ -z "$2" ] || (find_snakemake_log "$1" "$2" && printf 'launch %s\n' "$log")
  [ -z "$3" ] || snakemake_rule_logs "$1" "$3"
}

# snakemake_rule_logs FOLDER JOB_LOG: print the paths of the failed rule's `log:` files.
# Those that are empty, or that a retry has overwritten, are left out.
snakemake_rule_logs() {
  cd "$1" || return
  tail -c 32768 "$2" | sed -n 's/^ *log: \(.*\) (check log file.*/\1/p' |
    tail -n 1 | tr , '\n' | head -n 20 | while read -r file; do
    # shellcheck disable=SC3013 # dash, bash and BusyBox all have -nt.
    [ -f "$file" ] && [ -s "$file" ] && ! [ "$file" -nt "$2" ] && printf '%s\n' "$file"
  done
}

# find_snakemake_log FOLDER TEXT: go to the logs, and set $log to the newest that has the text.
find_snakemake_log() {
  cd "$1/.snakemake/log" || return
  # shellcheck disable=SC2012,SC2046 # The logs are named by date, and a glob cannot sort in reverse.
  find_log "$2" $(ls -r | head -n 50)
}

# snakemake_launch FOLDER TEXT: print the command line and the end of the newest log with the text.
snakemake_launch() {
  find_snakemake_log "$1" "$2" || return
  head -c 16384 "$log" | grep -a '^ *Command: '
  echo
  tail -c 2048 "$log"
}

# find_stem STEM...: set and print $stem, the first of these that has a submitit log, or exit.
find_stem() {
  for stem in "$@" ""; do [ ! -f "$stem"_0_log.out ] || break; done
  [ -n "$stem" ] || exit
  printf '%s\n' "$stem"
}

# submitit_task STEM...: print the task's stem and the end of its stderr.
submitit_task() {
  find_stem "$@"
  tail -c 8192 "$stem"_0_log.err
}

# hydra_task ID INDEX active|ended STEM...: print the task's stem and its overrides.
# For a task that has ended, also print the ends of its stderr and of its pickled result.
hydra_task() {
  has_id="^ *id: '*$1'*\$" index=$2 state=$3
  shift 3
  find_stem "$@"
  sweep=${stem%/.submitit/*}
  # The task's folder is usually named after its index. If not, search for its id.
  config=$sweep/$index/.hydra/hydra.yaml
  if ! grep -qs "$has_id" "$config"; then
    set -- -newer "$stem"_submitted.pkl
    [ ! -f "$stem"_0_result.pkl ] || set -- "$@" ! -newer "$stem"_0_result.pkl
    config=$(find "$sweep" -maxdepth 4 -name hydra.yaml "$@" | head -n 500 | tr '\n' '\0' |
      xargs -0 grep -ls "$has_id" /dev/null | head -n 1)
  fi
  [ -z "$config" ] || head -c 2048 "${config%/*}/overrides.yaml"
  [ "$state" = ended ] || return
  tail -c 2048 "$stem"_0_log.err
  printf '\n-- result\n'
  if tail -c 1024 "$stem"_0_result.pkl | grep -aq JobStatus; then size=1024; else size=65536; fi
  tail -c $size "$stem"_0_result.pkl
}
