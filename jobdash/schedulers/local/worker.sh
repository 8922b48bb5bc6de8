# shellcheck shell=sh
# shellcheck disable=SC2012 # The names that ls lists here are only digits and dots.
# Runs jobdash's local jobs. Usage: sh FOLDER/worker.sh VERB [ARGUMENT...]
#
# A task is an empty file, its ticket, named BATCH.INDEX. Whoever renames the ticket owns the task,
# so nothing needs a lock. Each change is then appended to the journal, which is all that jobdash
# reads. There is one worker per core while tickets wait, and none afterwards.
cd "${0%/*}" || exit
here=$PWD

note() { echo "$1 $2 $(date +%s) ${3:-}" >>journal; }
# Note an event for each ticket on stdin, line by line, as the workers may append meanwhile.
note_all() { now=$(date +%s); while read -r each; do echo "$1 $each $now"; done >>journal; }
# shellcheck disable=SC2016 # The inner shell expands these.
move_all() { (cd "$1" && xargs sh -c 'mv -- "$@" "$0"' "$here/$2" 2>/dev/null); }
cores() { (unset OMP_NUM_THREADS OMP_THREAD_LIMIT; nproc 2>/dev/null || getconf _NPROCESSORS_ONLN); }

# Start a command in its own process group, with $! as its pid. macOS lacks setsid, but has bash.
detach() {
  if command -v setsid >/dev/null; then setsid "$@" </dev/null >/dev/null 2>&1 3>&- &
  else set -m; "$@" </dev/null >/dev/null 2>&1 3>&- & set +m; fi
}

# Print when a live process started, which tells it from a later one with the same pid.
# shellcheck disable=SC2086 # The fields are split on purpose.
birth() {
  if [ -r /proc/self/stat ]; then
    read -r stat <"/proc/$1/stat" && set -- ${stat##*) } && [ "$1" != Z ] && echo "${20}"
  else
    TZ=UTC0 LC_ALL=C ps -o lstart= -p "$1" | tr -d ' '
  fi 2>/dev/null
}
alive() { [ -n "$2" ] && [ "$(birth "$1")" = "$2" ]; }

# Print the pids of a process, its group and all their descendants.
tree() {
  if [ -r /proc/self/stat ]; then cat /proc/[0-9]*/stat 2>/dev/null | sed 's/ (.*) . / /'
  else ps -A -o pid= -o ppid= -o pgid=; fi | awk -v root="$1" '
    { parent[$1] = $2; if ($1 == root || $3 == root || $4 == root) found[$1] = 1 }
    END {
      do {
        more = 0
        for (pid in parent) if (!(pid in found) && (parent[pid] in found)) found[pid] = more = 1
      } while (more)
      for (pid in found) print pid
    }'
}

# End the task of a running ticket, giving it two seconds to tidy up.
# shellcheck disable=SC2086 # The lists of pids are split on purpose.
stop() {
  read -r pid born <"$1" && alive "$pid" "$born" || return 0
  pids=$(tree "$pid")
  kill -TERM $pids
  for _ in 1 2 3 4 5 6 7 8 9 10; do
    left=$(for each in $pids; do [ -z "$(birth "$each")" ] || echo "$each"; done)
    [ -n "$left" ] || break
    sleep 0.2
  done
  kill -KILL "-$pid" $left
} 2>/dev/null

run_task() {
  claim=running/$1@$me
  mv "waiting/$1" "$claim" 2>/dev/null || return 0
  note start "$1"
  index=${1#*.}
  index=${index#"${index%%[!0]*}"}
  detach env -i /bin/sh "../batches/${1%.*}/task.sh" "${index:-0}"
  task=$!
  echo "$task $(birth $task)" >"$claim"
  [ ! -e "cancelled/$1" ] || stop "$claim"
  wait $task
  note exit "$1" $?
  kill -TERM "-$task" 2>/dev/null
  rm -f "$claim" "cancelled/$1"
}

# A batch that may run only N tasks at once is left to the first N workers.
may_run() {
  [ -e "waiting/$1" ] && read -r width <"../batches/${1%.*}/width" &&
    { [ "$width" = 0 ] || [ "$slot" -le "$width" ]; }
}
work_waits() {
  for ticket in waiting/*; do may_run "${ticket#*/}" && return; done
  return 1
}

# A worker looks for work after it has left its slot, so that no new ticket is overlooked.
work() {
  slot=$1 me=$$@$(birth $$)
  while work_waits && ln -s "$me" "slots/$slot" 2>/dev/null; do
    for ticket in waiting/*; do
      ! may_run "${ticket#*/}" || run_task "${ticket#*/}"
    done
    rm -f "slots/$slot"
  done
}

# Clear up after workers that were killed, or lost in a reboot.
sweep() {
  for claim in running/*@*; do
    owner=${claim#*@} ticket=${claim%%@*}
    if [ ! -e "$claim" ] || alive "${owner%@*}" "${owner#*@}"; then continue; fi
    note lost "${ticket#*/}"
    stop "$claim"
    rm -f "$claim"
  done
  for link in slots/*; do
    owner=$(readlink "$link") && ! alive "${owner%@*}" "${owner#*@}" &&
      [ "$(readlink "$link")" = "$owner" ] && rm -f "$link"
  done
}

start_workers() {
  set -- waiting/*
  [ -e "$1" ] || [ $# -gt 1 ] || return 0
  slots=$(cores) wanted=$# slot=0
  while [ $((slot += 1)) -le "$slots" ] && [ "$wanted" -gt 0 ]; do
    if [ -L "slots/$slot" ] || ! work_waits; then continue; fi
    detach /bin/sh "$here/worker.sh" work $slot
    wanted=$((wanted - 1))
  done
}

# submit WIDTH RECORD TASK, with the indices on stdin. Prints the batch's number.
submit() {
  set -e
  mkdir -p ../batches waiting held running cancelled slots
  number=$(($(ls ../batches | wc -l) + 1))
  until batch=$(printf %08d $number) && mkdir "../batches/$batch" 2>/dev/null; do
    [ -e "../batches/$batch" ] || mkdir "../batches/$batch"
    number=$((number + 1))
  done
  folder=../batches/$batch
  echo "$1" >"$folder/width"
  { export -p; echo "umask $(umask)"; echo "batch=$number"; printf '%s\n' "$3"; } >"$folder/task.sh"
  printf '\nsubmit %s %s %s\n' "$batch" "$(date +%s)" "$(cat "$2")" >"$folder/record"
  mkdir "$folder/tickets"
  sed "s/^/$batch./" | (cd "$folder/tickets" && xargs touch)
  cat "$folder/record" >>journal
  set +e
  ls "$folder/tickets" | move_all "$folder/tickets" waiting
  rm -rf "$folder/tickets" "$folder/record" "$2"
  check
  echo $number
}

# take FOLDER: claim those of the tickets on stdin that are still in the folder.
take() { mkdir -p "taken.$$" && move_all "$1" "taken.$$"; }

# pass EVENT FROM TO: move the tickets on stdin between two folders, and note the event.
pass() {
  take "$2"
  ls "taken.$$" | note_all "$1"
  ls "taken.$$" | move_all "taken.$$" "$3"
  rmdir "taken.$$"
}

cancel() {
  tickets=$(cat)
  for folder in waiting held; do echo "$tickets" | take $folder; done
  echo "$tickets" | note_all cancel
  rm -rf "taken.$$"
  for claim in running/*@*; do
    ticket=${claim%%@*} ticket=${ticket#*/}
    case $tickets in *"$ticket"*)
      : >"cancelled/$ticket"
      stop "$claim" &
    esac
  done
  wait
}

# limit BATCH WIDTH
limit() {
  width=../batches/$1/width
  echo "$2" >"$width.$$" && mv "$width.$$" "$width" && note limit "$1" "$2" && check
}

hold() { pass hold waiting held; }
release() { pass release held waiting && check; }
check() { sweep; start_workers; }

"$@"
