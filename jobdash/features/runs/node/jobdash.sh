# shellcheck shell=sh
# One job of a jobdash run. job.sh has set the jd_ variables and defined jd_task and jd_collect.
# The job works through the inputs of its slot that have no result yet.
# shellcheck disable=SC2154 # job.sh sets the variables.

# `job_setup` is written for a login shell: it may use `source`, and the function `module`.
# So are the scripts that activate a conda environment.
# Where sh is bash it is started again all the same: under that name it keeps to POSIX.
if [ -n "$jd_wants_bash" ] && [ "${JOBDASH_BASH-}" != $$ ] && command -v bash >/dev/null; then
  JOBDASH_BASH=$$ exec bash "$0" "$@"
fi
unset JOBDASH_BASH

# shellcheck disable=SC2034 # The inputs' lines use jd_newline.
jd_slot=$1 jd_status=0 jd_child='' jd_ending='' jd_scratch='' jd_mail='' jd_newline='
'
jd_alarm='' jd_timer=''
jd_first=$((jd_slot * jd_per_job)) jd_end=$(((jd_slot + 1) * jd_per_job))
[ "$jd_end" -le "$jd_count" ] || jd_end=$jd_count
jd_shard=$((jd_slot / jd_shard_size))

if [ -z "$jd_away" ]; then
  jd_inputs=$jd_run/inputs jd_uploaded=$jd_work jd_results=$jd_run/results
else
  # With no shared file system, jd_run holds what was sent, and these two folders travel back.
  jd_inputs=$jd_run jd_uploaded=$jd_run jd_results=$jd_run/_results jd_work=$jd_run/_work
  [ "$jd_uploads" != . ] || jd_uploaded=$jd_run/work
fi
jd_out=$jd_results jd_tally=$jd_run/_state/$jd_slot.tries

jd_die() { echo "jobdash: $*" >&2; exit 1; }

# A jobdash that is watching reads these lines, and then asks the scheduler at once.
jd_mark() {
  [ -n "$jd_away" ] || echo "$jd_slot $1 $(date +%s)" >>"$jd_run/_state/marks" || :
} 2>/dev/null

# Goes from the top of the work folder to where the job starts, and sets the run's variables.
jd_prepare() {
  # shellcheck disable=SC2034 # enter.sh uses it.
  jd_top=$PWD
  mkdir -p "./$jd_subfolder" && cd "./$jd_subfolder" || exit 1
  # shellcheck source=/dev/null
  . "$jd_run/_code/enter.sh"
  [ -z "$jd_problem" ] || jd_die "$jd_problem"
  # A project's commands say `python`, which many clusters have only as python3.
  if [ -n "$jd_project" ] && ! command -v python >/dev/null && mkdir -p "$JOBDASH_TEMP/bin"; then
    jd_file=$(command -v python3) && ln -s "$jd_file" "$JOBDASH_TEMP/bin/python"
    PATH=$PATH:$JOBDASH_TEMP/bin
  fi
}

# Runs a command in the background, so that signals for the job reach the program while it runs.
jd_call() {
  "$@" <&3 3<&- &
  jd_child=$!
  while jd_signalled=; wait "$jd_child"; jd_status=$?; [ -n "$jd_signalled" ]; do
    [ -z "$jd_alarm" ] || jd_near_limit
  done
  jd_child=
}
jd_pass_on() { jd_signalled=1; [ -z "$jd_child" ] || kill -s "$1" "$jd_child" 2>/dev/null; }

# Runs the program. MATLAB's ranks get a new folder for their messages each time, so that none is
# left from an earlier try. If one of them fails, jd_error is its error, and jd_status its status.
jd_start() {
  jd_error=
  if [ "$jd_ranks" = 1 ] || [ ! -f "$jd_run/_code/call.json" ]; then jd_call jd_task; return; fi
  rm -rf "$jd_run/_state/.mail.$jd_slot".* # A job that was killed could not.
  jd_mail=$(mktemp -d "$jd_run/_state/.mail.$jd_slot.XXXXXX") || exit 1
  set --
  while [ $# -lt "$jd_ranks" ]; do set -- "$@" "$jd_mail/$(($# + 1))"; done
  mkdir "$@" || exit 1
  export JOBDASH_MAIL="$jd_mail"
  jd_call jd_task
  [ "$jd_status" = 0 ] || [ -n "$jd_ending" ] || jd_find_failed_rank
  rm -rf "$jd_mail"
}

# The launcher's own status may be that of a rank which it stopped.
jd_find_failed_rank() {
  true <"$jd_mail" # Opening a folder makes NFS drop the names that it has cached.
  set -- "$jd_mail"/error.*
  if jd_link=$(readlink "$jd_mail/failed"); then jd_rank=${jd_link% *} jd_status=${jd_link#* }
  elif [ -f "$1" ]; then jd_rank=${1##*.} jd_status=1
  else return; fi
  case $jd_status in
  0) jd_advice='Let the function return, in place of calling exit.' ;;
  137) jd_advice='It was killed, most often for lack of memory. Ask for more.' ;;
  *) jd_advice='Look for a crash, or a call of exit, in its lines of the log.' ;;
  esac
  jd_error=$(cat "$jd_mail/error.$jd_rank" 2>/dev/null)
  [ -n "$jd_error" ] ||
    jd_error="error: on rank $jd_rank: The interpreter ended with status $jd_status. $jd_advice
    with identifier jobdash:rankEnded"
  [ "$jd_status" != 0 ] || jd_status=1
}
jd_log_for_rank() {
  printf '%s\n' "$@" | while IFS= read -r jd_line; do
    printf '[rank %s] %s\n' "$jd_rank" "$jd_line"
  done >&2
}

# Calls $1 with the entries of each folder from $2 down. A minimal container image has no `find`.
jd_walk() {
  "$1" "$2"/* "$2"/.[!.]* "$2"/..?* || return
  for jd_entry in "$2"/*/ "$2"/.[!.]*/ "$2"/..?*/; do
    [ ! -d "$jd_entry" ] || [ -h "${jd_entry%/}" ] || jd_walk "$1" "${jd_entry%/}" || return
  done
}
jd_backdate() {
  touch -c -h -t 200001010000 "$@" 2>/dev/null ||
    for jd_file; do [ -h "$jd_file" ] || touch -c -t 200001010000 "$jd_file"; done
}
# shellcheck disable=SC3013 # Every sh has -nt, and POSIX has too since 2024.
jd_copy_back() {
  for jd_file; do
    [ -h "$jd_file" ] || { [ ! -d "$jd_file" ] && [ "$jd_file" -nt ../stamp ]; } || continue
    if [ -h "$jd_file" ] && [ -h "$jd_work/$jd_file" ]; then
      # Other jobs may be using the link. cp would put a new one inside the folder that it leads to.
      [ "$(readlink "$jd_file")" != "$(readlink "$jd_work/$jd_file")" ] || continue
      rm -f "$jd_work/$jd_file"
    fi
    mkdir -p "$jd_work/${jd_file%/*}" && cp -Pp "$jd_file" "$jd_work/$jd_file" || return
  done
}

jd_enter_scratch() {
  jd_scratch=$(mkdir -p "$1" && mktemp -d "$1/jobdash.XXXXXX") || jd_die "no scratch folder in $1"
  jd_out=$jd_scratch/results
  mkdir "$jd_out" "$jd_scratch/work" && cd "$jd_scratch/work" || exit 1
  eval "set -- $jd_uploads"
  for jd_name; do
    mkdir -p "$(dirname "./$jd_name")" || exit 1
    if [ -n "$jd_project" ] || [ "$jd_name" = . ]; then cp -RP "$jd_uploaded/$jd_name" .
    elif [ -n "$jd_away" ]; then mv "$jd_uploaded/$jd_name" "./$jd_name"
    else cp -RL "$jd_uploaded/$jd_name" "./$jd_name"; fi || exit 1
  done
  # With everything backdated, whatever is newer is the job's own.
  jd_walk jd_backdate .
  touch -t 200001020000 ../stamp
}

# Copies the work files back before the results, since a result means that its input is done.
jd_leave_scratch() {
  [ -n "$jd_scratch" ] && cd "$jd_scratch/work" || return 0
  jd_walk jd_copy_back . || {
    jd_kept=$jd_scratch jd_scratch=
    jd_die "cannot copy the files back from $jd_kept; they stay there"
  }
  for jd_file in "$jd_out"/*.e?? "$jd_out"/*.mat "$jd_out"/*.pkl "$jd_out"/*.inexact \
    "$jd_out"/*.peak "$jd_out"/*."$jd_suffix"
  do
    [ ! -f "$jd_file" ] || jd_write "${jd_file##*/}" "$jd_results" <"$jd_file" || exit 1
  done
  cd "$jd_work" && rm -rf "$jd_scratch"
  jd_scratch='' jd_out=$jd_results
  # The project's code was imported from the scratch folder, and the collect step still needs it.
  [ -z "$jd_project" ] || [ -z "$jd_collects" ] || jd_prepare
}

jd_write() { cat >"$2/.$1.$$" && mv -f "$2/.$1.$$" "$2/$1"; }
jd_note_failure() { printf '%s\n' "$2" | jd_write "$1.err" "$jd_out"; }
jd_done() {
  [ -f "$jd_out/$1.$jd_suffix" ] || [ -f "$jd_results/$1.$jd_suffix" ] ||
    { [ -n "$jd_away" ] && grep -qsx "$1.$jd_suffix" "$jd_run/_code/done"; }
}
jd_list_undone() {
  jd_next=$1
  while [ "$jd_next" -lt "$jd_end" ]; do
    jd_done "$jd_next" || echo "$jd_next"
    jd_next=$((jd_next + 1))
  done >"$JOBDASH_TEMP/todo"
  [ -s "$JOBDASH_TEMP/todo" ]
}

# shellcheck disable=SC2013,SC2120 # The tasks need stdin, and `eval` sets the arguments.
jd_run_commands() {
  for JOBDASH_TASK in $(cat "$JOBDASH_TEMP/todo"); do
    eval "set -- $(sed -n "$((JOBDASH_TASK - JOBDASH_FIRST + 1)){p;q;}" "$JOBDASH_INPUTS")"
    jd_value=$jd_out/.$JOBDASH_TASK.$$
    tee "$jd_value" <"$JOBDASH_TEMP/pipe" &
    jd_tee=$!
    # A signal, such as the ring before the time limit, may interrupt the opening and the wait.
    until jd_signalled=; command exec 5>"$JOBDASH_TEMP/pipe"; do [ -n "$jd_signalled" ] || exit 1; done
    jd_call jd_task "$@" >&5 5>&-
    exec 5>&-
    while jd_signalled=; wait "$jd_tee"; jd_teed=$?; [ -n "$jd_signalled" ] && [ "$jd_teed" -gt 128 ]
    do :; done
    [ "$jd_teed" = 0 ] || [ "$jd_status" != 0 ] || jd_status=1
    if [ "$jd_status" = 0 ] && [ -z "$jd_ending" ]; then
      mv -f "$jd_value" "$jd_out/$JOBDASH_TASK.txt" && rm -f "$jd_out/$JOBDASH_TASK.err"
    else
      rm -f "$jd_value"
      jd_note_failure "$JOBDASH_TASK" "The command exited with status $jd_status."
      jd_failure=$jd_status
    fi
    [ -z "$jd_ending" ] || return
  done
}

# The interpreter names each input in `current` while it works on it, so a crash costs only that one.
# shellcheck disable=SC2013 # The file holds only numbers.
jd_run_function() {
  while : >"$JOBDASH_TEMP/current"; jd_start; [ "$jd_status" = 0 ] || jd_failure=$jd_status
    jd_at=$(cat "$JOBDASH_TEMP/current"); [ -n "$jd_at" ]
  do
    jd_note_failure "$jd_at" "${jd_error:-The interpreter ended with status $jd_status during the call.}"
    jd_shown=$((jd_at + jd_first_number))
    if [ -n "$jd_error" ]; then
      jd_log_for_rank "jobdash: input $jd_shown failed" "$jd_error"
      [ "$jd_per_job" = 1 ] || echo "jobdash: end of input $jd_shown" >&2
    else
      echo "jobdash: the interpreter ended with status $jd_status on input $jd_shown" >&2
    fi
    rm -f "$JOBDASH_TEMP"/part-*
    [ -z "$jd_ending" ] && jd_list_undone $((jd_at + 1)) || return
  done
  [ "$jd_status" = 0 ] || for jd_at in $(cat "$JOBDASH_TEMP/todo"); do
    jd_done "$jd_at" || jd_note_failure "$jd_at" "The interpreter failed with status $jd_status."
  done
}

# Runs the slot's inputs, with retries. The count of tries stays on disk if the job is killed,
# so that its next attempt gets no fresh retries.
jd_map() {
  jd_tries=$(cat "$jd_tally" 2>/dev/null) jd_failure=1
  jd_list_undone "$jd_first" || return 0
  while :; do
    jd_tries=$((${jd_tries:-0} + 1))
    [ "$jd_retries" = 0 ] || echo "$jd_tries" >"$jd_tally"
    if [ "$jd_suffix" = txt ]; then jd_run_commands; else jd_run_function; fi
    jd_list_undone "$jd_first" || { jd_failure=0; break; }
    [ -z "$jd_ending" ] || return 143
    [ "$jd_failure" != 137 ] || return 137
    [ "$jd_tries" -le "$jd_retries" ] || { [ "$jd_failure" != 0 ] || jd_failure=1; break; }
    echo "jobdash: retry $jd_tries of $jd_retries" >&2
  done
  rm -f "$jd_tally"
  return "$jd_failure"
}

jd_single() {
  jd_tries=0
  while jd_start; [ "$jd_status" != 0 ]; do
    [ -z "$jd_error" ] || jd_log_for_rank "$jd_error"
    jd_tries=$((jd_tries + 1))
    if [ "$jd_tries" -gt "$jd_retries" ] || [ -n "$jd_ending" ] || [ "$jd_status" = 137 ]; then
      jd_note_failure "$jd_slot" "${jd_error:-The job exited with status $jd_status.}"
      return "$jd_status"
    fi
    echo "jobdash: retry $jd_tries of $jd_retries" >&2
  done
  rm -f "$jd_out/$jd_slot.err"
  : >"$jd_out/$jd_slot.$jd_suffix"
}

# Succeeds if every input of the run is done. It checks from the end, where a gap is likeliest.
jd_all_done() {
  true <"$jd_results" # Opening a folder makes NFS drop the names that it has cached.
  jd_next=${jd_unseen:-$jd_count}
  while [ "$jd_next" -gt 0 ] && jd_done $((jd_next - 1)); do jd_next=$((jd_next - 1)); done
  jd_unseen=$jd_next
  [ "$jd_next" = 0 ]
}

# Whoever makes the link collects. Only that slot's next attempt may take over from it.
jd_collect_once() {
  ln -s "$jd_slot" "$jd_run/_state/collector" 2>/dev/null
  [ "$(readlink "$jd_run/_state/collector")" = "$jd_slot" ] || return 0
  [ ! -f "$jd_run/_state/collected" ] || return 0
  export JOBDASH_RESULTS="$jd_results"
  jd_call jd_collect
  [ "$jd_status" = 0 ] || jd_die "the collect command exited with status $jd_status"
  : >"$jd_run/_state/collected"
}

# Watch the folder, and ask JOBDASH_OTHERS ever less often whether any job is left to fill it.
jd_await_others() {
  jd_waited=0 jd_ask_at=4 jd_seen=1
  until jd_all_done; do
    [ -z "$jd_ending" ] || exit 143
    sleep 2
    jd_waited=$((jd_waited + 2))
    [ "$jd_waited" -ge "$jd_ask_at" ] || continue
    if jd_others=$(eval "$JOBDASH_OTHERS") && [ -z "$jd_others" ]; then
      [ -n "$jd_seen" ] || jd_all_done || jd_die "not collected: some inputs have not succeeded"
      jd_seen='' jd_ask_at=$((jd_waited + 4))
    else
      jd_seen=1 jd_ask_at=$((jd_waited + (jd_waited < 600 ? 4 + jd_waited / 2 : 300)))
    fi
  done
}

jd_mark started
trap 'jd_mark ended' EXIT
mkdir -p "$jd_results" "$jd_run/_state" "$jd_work" && cd "$jd_work" || exit 1
# This node may have cached these folders before a restart changed them. Opening them ends that.
for jd_file in "$jd_run/_code" "$jd_run/_state" "$jd_results"; do true <"$jd_file"; done
# shellcheck source=/dev/null
[ ! -f "$jd_run/_code/refresh.sh" ] || . "$jd_run/_code/refresh.sh"
[ ! -f "$jd_run/_code/half-edited" ] ||
  jd_die "not run: only some of your edits have arrived; restart it with --edited again"
[ ! -f "$jd_run/_state/stop" ] || jd_die "not run: an input failed, and this run stops on errors"
if [ "$jd_ranks" != 1 ] && [ "$jd_suffix" = json ]; then
  # A function's ranks, on whichever node, hand in their values here.
  JOBDASH_TEMP=$(mktemp -d "$jd_run/_state/.temp.XXXXXX")
else
  JOBDASH_TEMP=$(mktemp -d) && mkfifo "$JOBDASH_TEMP/pipe"
fi || exit 1
exec 3<&0
trap '[ -z "$jd_timer" ] || kill "$jd_timer" 2>/dev/null
  rm -rf "$JOBDASH_TEMP" ${jd_mail:+"$jd_mail"} ${jd_scratch:+"$jd_scratch"}; jd_mark ended' EXIT
trap 'jd_ending=1; jd_pass_on TERM' TERM INT HUP
trap 'jd_pass_on USR1' USR1
trap 'jd_pass_on USR2' USR2
export JOBDASH_TEMP JOBDASH_TASK="$jd_slot" JOBDASH_WORKDIR="$jd_work"
[ "$jd_subfolder" = . ] || JOBDASH_WORKDIR=$jd_work/$jd_subfolder
export JOBDASH_INPUTS="$jd_inputs/_part$jd_shard"
# The MATLAB runner needs these to name inputs in the log.
export JOBDASH_FIRST_NUMBER="$jd_first_number" JOBDASH_PER_JOB="$jd_per_job"
export JOBDASH_FIRST=$((jd_shard * jd_shard_size * jd_per_job))

if [ -n "$JOBDASH_OTHERS" ]; then
  jd_await_others
  jd_prepare
  jd_collect_once
  exit
fi

if [ -n "$jd_signal" ]; then
  # shellcheck source=/dev/null
  . "$jd_run/_code/pieces.sh"
  jd_begin_piece
fi
jd_temp=$(jd_node_temp_dir)
[ -z "$jd_away$jd_temp" ] || jd_enter_scratch "${jd_temp:-$jd_run}"
jd_prepare
export JOBDASH_RESULTS="$jd_out"
if [ "$jd_suffix" = ok ]; then jd_single; else jd_map; fi
jd_exit=$?
jd_leave_scratch
if [ "$jd_exit" != 0 ]; then
  [ -z "$jd_stop_on_error" ] || [ -n "$jd_ending" ] || : >"$jd_run/_state/stop"
  # The scheduler should see a kill as one: a restart can answer it with more memory.
  [ "$jd_exit" != 137 ] || { rm -rf "$JOBDASH_TEMP"; jd_mark ended; kill -s KILL $$; }
  [ -z "$jd_signal" ] || jd_exit=$(jd_exit_code "$jd_exit")
  exit "$jd_exit"
fi
[ -z "$jd_collects" ] || ! jd_all_done || jd_collect_once
