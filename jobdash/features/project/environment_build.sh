# shellcheck shell=sh
# Builds an environment so that no job can see half of one. The statuses are in environments.py.
#
# An environment cannot be moved, so each attempt builds in a folder of its own, FOLDER/ID. The
# file ID/claim holds that name. Renaming it to FOLDER/ready publishes the build, and whoever
# gives the build up for dead deletes it first, so only one of the two can happen.
# FOLDER/lock, a link that names the attempt, only saves work: two builds at once would be safe.

# build FOLDER SNAPSHOT STALE_SECONDS RECIPE [PATH TEXT]...
# RECIPE is a script. It runs in a copy of SNAPSHOT, in which each PATH holds its TEXT.
build() {
  exec 2>&1
  folder=$1 snapshot=$2 stale_seconds=$3 recipe=$4 worker='' pulse='' built='' host=$(uname -n)
  shift 4
  id=$(od -An -N4 -tx1 /dev/urandom | tr -d ' \n')
  attempt=$folder/$id owner="$id $$ $host"
  trap leave EXIT
  trap 'exit 1' HUP INT TERM PIPE
  take_lock
  [ ! -f "$folder/ready" ] || exit 80
  mkdir "$attempt" && echo "$id" | write "$attempt/claim" || exit 1
  show_life >/dev/null 2>&1 &
  pulse=$!
  # In the background, so that a signal is acted on at once.
  work "$@" &
  worker=$!
  wait "$worker"
  status=$? worker=
  [ -f "$attempt/claim" ] || exit 81
  [ "$status" = 0 ] || exit "$status"
  delete "$attempt/project"
  built=yes
  mv -f "$attempt/claim" "$folder/ready" || exit 1
}

work() {
  cp -RP "$snapshot/." "$attempt/project" && chmod -R u+w "$attempt/project" &&
    cd "$attempt/project" || exit 1
  while [ $# -gt 0 ]; do
    mkdir -p "$(dirname "./$1")" && rm -f "./$1" && printf %s "$2" | write "./$1" || exit 1
    shift 2
  done
  # `job_setup` is written for bash. By a pipe, it does not show in `ps`.
  printf '{ %s\n} </dev/null\n' "$recipe" |
    JOBDASH_PREFIX=$attempt/env "$(command -v bash || echo sh)"
}

# Counts in a file, since the clocks of two login nodes and a file server need not agree.
show_life() {
  count=0
  while kill -0 $$ && [ -f "$attempt/claim" ]; do
    count=$((count + 1))
    echo "$count" >"$attempt/pulse"
    sleep 2
  done
}

take_lock() {
  seen='' quiet=0 refusals=0 told=''
  until said=$(mkdir -p "$folder" 2>&1 && ln -s "$owner" "$folder/lock" 2>&1); do
    [ ! -f "$folder/ready" ] || exit 80
    if ! other=$(readlink "$folder/lock"); then
      # Either the lock has just been given up, or nothing can be written here.
      refusals=$((refusals + 1))
      [ "$refusals" -lt 5 ] || { echo "$said"; exit 1; }
      continue
    fi
    other_id=${other%% *} process=${other#* }
    sign="$other $(cat "$folder/$other_id/pulse" 2>/dev/null)"
    if [ "$sign" = "$seen" ]; then quiet=$((quiet + 1)); else seen=$sign quiet=0; fi
    if [ "$quiet" -ge "$stale_seconds" ] ||
      { [ "${process#* }" = "$host" ] && ! kill -0 "${process%% *}" 2>/dev/null; }
    then
      ! rm "$folder/$other_id/claim" 2>/dev/null || delete "$folder/$other_id"
      unlock "$other" || exit 1
    else
      [ -n "$told" ] || echo "Waiting for another build of it, on ${process#* }"
      told=yes
      sleep 1
    fi
  done
}

# Through cat, because dash calls a full disk an "I/O error".
write() { cat >"$1"; }
unlock() { [ "$(readlink "$folder/lock")" != "$1" ] || rm -f "$folder/lock"; }
delete() { rm -rf "$1" 2>/dev/null || { chmod -R u+w "$1" && rm -rf "$1"; }; }

# end_tree PID: end a process that this script started, and its descendants.
end_tree() {
  set -- "$1" "$(pgrep -P "$1")"
  kill "$1"
  for child in $2; do end_tree "$child"; done
}

# If this is cut short too, the claim and the lock remain, and the next build does the rest.
leave() {
  trap '' HUP INT TERM PIPE
  exec >/dev/null 2>&1
  for child in $worker $pulse; do end_tree "$child"; done
  wait
  if [ -f "$attempt/claim" ] || [ -z "$built" ]; then
    for part in env project ''; do delete "$attempt/$part"; done
  fi
  unlock "$owner"
  rmdir "$folder"
}
