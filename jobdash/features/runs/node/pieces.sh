# shellcheck shell=sh
# Running a job in pieces, for --continue and --signal. jobdash.sh sources this.
# shellcheck disable=SC2154,SC2034 # The variables are shared with jobdash.sh.
#
# The job keeps the time itself, as Slurm's own signal may come a minute early, and reaches
# either the script or the ranks. Its scheduler's pieces.sh defines:
#   jd_find_job       sets jd_job to the job's id, and jd_ends_at to the end of its time limit
#   jd_ask_end        prints that end as it is now, if it can change
#   jd_signal_ranks   passes the signal to the ranks of the launcher named $1; fails for any other
#   jd_go_on          ends this piece so that the scheduler starts another
#   jd_time_out       ends the job as out of time
#   jd_exit_code      prints the status $1, or another if the scheduler would misread it

jd_say() { echo "jobdash: $*" >&2; }
jd_seconds_left() { echo $((jd_ends_at - $(date +%s))); }

# The record has a line `ID STARTED SECONDS HOW` for each piece that reached its limit. After one
# that ran out of time, a restart under the same id gets all its pieces anew.
jd_begin_piece() {
  jd_record=$jd_run/_state/pieces.$jd_slot jd_began=$(date +%s) jd_alarm='' JOBDASH_PIECE=1
  jd_find_job
  [ ! -f "$jd_record" ] || while read -r jd_id _ _ jd_how; do
    [ "$jd_id" = "$jd_job" ] || continue
    if [ "$jd_how" = on ]; then JOBDASH_PIECE=$((JOBDASH_PIECE + 1)); else JOBDASH_PIECE=1; fi
  done <"$jd_record"
  export JOBDASH_PIECE
  [ "$JOBDASH_PIECE" = 1 ] || jd_say "piece $JOBDASH_PIECE of at most $((jd_continuations + 1))"
  case $jd_ends_at in '' | *[!0-9]*) return ;; esac # Its limit has been lifted.
  jd_tenth=$(($(jd_seconds_left) / 10))
  jd_warning=${jd_warning:-$((jd_tenth > 300 ? 300 : jd_tenth > 20 ? jd_tenth : 20))}
  [ "$jd_warning" -lt "$(jd_seconds_left)" ] || jd_warning=$(($(jd_seconds_left) / 2))
  # What is kept back to end the program, and to reach the scheduler.
  jd_margin=$((jd_warning > 90 ? 30 : jd_warning > 9 ? jd_warning / 3 : 3))
  trap 'jd_signalled=1 jd_alarm=1' ALRM
  jd_keep_time </dev/null >/dev/null 2>&1 3<&- &
  jd_timer=$!
}

# Rings from the time of the warning, as a ring between two programs is lost: every five seconds,
# and every second from the time to stop.
jd_keep_time() {
  trap '' USR1 USR2
  trap 'kill "$!"; exit' TERM
  while [ "$(jd_seconds_left)" -gt "$jd_warning" ]; do
    sleep $(($(jd_seconds_left) - jd_warning)) &
    wait
    jd_asked=$(jd_ask_end) # An admin may have raised the limit.
    case $jd_asked in '' | *[!0-9]*) ;; *) jd_ends_at=$jd_asked ;; esac
  done
  echo "$jd_ends_at" >"$JOBDASH_TEMP/ends-at"
  while kill -s ALRM $$; do
    sleep $(($(jd_seconds_left) > jd_margin + 5 ? 5 : 1)) &
    wait
  done
}

# Lists each process as `PID PARENT MASK NAME`. MASK has a bit for each signal that it handles.
jd_list_processes() {
  for jd_file in /proc/[0-9]*/stat; do
    IFS= read -r jd_stat <"$jd_file" || continue
    jd_name=${jd_stat#*\(}
    # shellcheck disable=SC2086 # The fields are split on purpose.
    set -- ${jd_stat##*\) }
    echo "${jd_stat%% *} $2 $((${30:-0} | ${32:-0})) ${jd_name%\)*}"
  done 2>/dev/null >"$JOBDASH_TEMP/processes"
}

# Calls $1 with `PID MASK NAME` for the process $2 or, with `below`, for each of its children.
jd_for_process() {
  while read -r jd_pid jd_parent jd_mask jd_name; do
    [ -z "$3" ] && jd_key=$jd_pid || jd_key=$jd_parent
    [ "$jd_key" != "$2" ] || "$1" "$jd_pid" "$jd_mask" "$jd_name"
  done <"$JOBDASH_TEMP/processes"
}
jd_print_tree() { echo "$1"; (jd_for_process jd_print_tree "$1" below); }

# Prints `signal PID NAME` for the outermost processes that handle the signal, and before them
# `pause PID` for each process above those. Workers that a program forks have its handler too.
jd_print_handlers() {
  jd_handles=$(($2 >> (jd_signal_number - 1) & 1))
  # One that handles SIGVTALRM handles every signal, as bash does for `trap ... EXIT`.
  if [ "$3" != srun ] && [ $((jd_handles & ~($2 >> 25))) = 0 ]; then
    jd_below=$(jd_for_process jd_print_handlers "$1" below)
    [ -z "$jd_below" ] || { echo "pause $1"; echo "$jd_below"; return; }
    [ "$jd_handles" = 1 ] && jd_may_trap "$1" || return 0
  fi
  echo "signal $1 $3"
}

# Fails for a bash whose script sets no trap for the signal. It would die of it, under its program.
jd_may_trap() {
  case $(readlink "/proc/$1/exe") in */bash) ;; *) return 0 ;; esac
  grep -aqsiE "trap.*($jd_signal| $jd_signal_number)" "/proc/$1/fd/255" "/proc/$1/cmdline"
}

jd_any_alive() {
  for jd_pid; do
    IFS= read -r jd_stat 2>/dev/null <"/proc/$jd_pid/stat" || continue
    case ${jd_stat##*\) } in Z*) ;; *) return 0 ;; esac
  done
  return 1
}

# jd_wait_for SECONDS PID...: wait until these have ended, or only SECONDS of the limit are left.
jd_wait_for() {
  jd_until=$1
  shift
  while [ "$(jd_seconds_left)" -gt "$jd_until" ] && jd_any_alive "$@"; do sleep 1; done
}

# Called at each ring while the program runs. It returns if the program is to be left alone.
# A program that exits after the signal has only saved, so nothing may take that for its end:
# the script around it is paused, and the runner of a function finds the file `stopped`.
# shellcheck disable=SC2086 # The lists of pids are split on purpose.
jd_near_limit() {
  jd_alarm='' jd_handlers=''
  [ -z "$jd_ending" ] && read -r jd_ends_at 2>/dev/null <"$JOBDASH_TEMP/ends-at" || return 0
  jd_list_processes
  jd_tree=$(jd_for_process jd_print_tree "$jd_child")
  jd_any_alive $jd_tree || return 0
  if [ "$(jd_seconds_left)" -gt "$jd_margin" ]; then
    # MATLAB's code cannot handle a signal.
    [ ! -f "$jd_run/_code/call.json" ] || return 0
    jd_for_process jd_print_handlers "$jd_child" >"$JOBDASH_TEMP/handlers"
    [ -s "$JOBDASH_TEMP/handlers" ] || return 0
    : >"$JOBDASH_TEMP/stopped"
    jd_say "the time limit is in $(jd_seconds_left) s; sending $jd_signal"
    while read -r jd_what jd_pid jd_name; do
      if [ "$jd_what" = pause ]; then kill -s STOP "$jd_pid"; continue; fi
      jd_handlers="$jd_handlers $jd_pid"
      jd_signal_ranks "$jd_name" || kill -s "$jd_signal" "$jd_pid"
    done 2>/dev/null <"$JOBDASH_TEMP/handlers"
    jd_wait_for "$jd_margin" $jd_handlers
  else
    : >"$JOBDASH_TEMP/stopped"
    jd_say "the time limit is in $(jd_seconds_left) s; stopping the program"
  fi
  jd_list_processes
  jd_tree=$(for jd_root in $jd_tree; do jd_for_process jd_print_tree "$jd_root"; done | sort -u)
  kill -s TERM $jd_tree 2>/dev/null
  kill -s CONT $jd_tree 2>/dev/null
  jd_wait_for $((jd_margin / 2)) $jd_tree
  kill -s KILL $jd_tree 2>/dev/null
  jd_end_piece
}

jd_end_piece() {
  kill "$jd_timer" 2>/dev/null
  rm -f "$jd_out"/.[0-9]*.$$
  [ ! -f "$jd_tally" ] || echo $((jd_tries - 1)) >"$jd_tally" # This try has not failed.
  jd_leave_scratch
  [ -z "$jd_ending" ] || exit 143
  [ "$JOBDASH_PIECE" -le "$jd_continuations" ] && jd_how=on || jd_how=out
  # Without its record the job would go on for ever.
  echo "$jd_job $jd_began $(($(date +%s) - jd_began)) $jd_how" | cat >>"$jd_record" ||
    jd_die "cannot go on, as $jd_record cannot be written"
  if [ "$jd_how" = on ]; then
    jd_say "piece $JOBDASH_PIECE has ended; the job goes back into the queue"
    jd_go_on
  fi
  jd_say "out of time in piece $JOBDASH_PIECE, and there is no further one"
  jd_time_out
}
