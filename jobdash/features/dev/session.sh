# shellcheck shell=sh
# Joins the shell of a dev job, or starts its Jupyter. RUN is the run's folder. $library is shell code
# that defines the functions of this file and of inside.sh, and sets $setup.
# shellcheck disable=SC2154 # session.py sets $library.

# find_job RUN: wait until the job serves requests, and set $private to its folder on this node.
find_job() {
  tries=0
  # Opening a folder makes NFS drop the names that it has cached.
  # shellcheck disable=SC3067 # Every sh has -O.
  until { true <"$1/_state" && read -r private <"$1/_state/dev"; } 2>/dev/null &&
    [ -p "$private/requests" ] && [ -O "$private" ]; do
    [ $((tries += 1)) -lt 1200 ] || {
      echo "jobdash: the job is not ready after two minutes. Its log may say why." >&2
      exit 1
    }
    sleep 0.1
  done
  # shellcheck source=/dev/null
  [ ! -f "$1/_code/refresh.sh" ] || . "$1/_code/refresh.sh"
  save_library
}

# save_library: put $library where the job, and each new window of its tmux, can read it.
save_library() {
  {
    printf '%s\n' "$library"
    # HTCondor gives a job none of these.
    for name in HOME USER LOGNAME SHELL; do
      value=$(printenv "$name") || continue
      printf '[ -n "$%s" ] || export %s=%s\n' "$name" "$name" "$(quoted "$value")"
    done
  } | cat >"$private/library.$$" && mv -f "$private/library.$$" "$private/library"
}

# ask_job FUNCTION [ARGUMENT]...: have the job itself call a function of $library. Return its status.
ask_job() {
  request=$(mktemp "$private/request.XXXXXX") || return
  {
    echo ". $(quoted "$private/library")"
    for word; do printf '%s ' "$(quoted "$word")"; done
  } | cat >"$request" && echo "$request" 1<>"$private/requests" || return
  until [ -s "$request.status" ]; do
    [ -e "$request" ] || return
    sleep 0.02
  done
  read -r status <"$request.status"
  cat "$request.out" >&2
  rm -f "$request" "$request".*
  return "$status"
}

quoted() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }

# join_shell RUN STATUS: attach to the job's tmux, with STATUS in its status line.
join_shell() {
  find_job "$1"
  unset TMUX
  if ! tmux=$(command -v tmux); then
    echo "jobdash: $(uname -n) has no tmux, so this shell and what runs in it will not survive a" \
      "cut link. Load tmux in job_setup, or ask the admins for it." >&2
    shell_in .
  fi
  if ! ask_job start_tmux "$tmux" "$PWD"; then
    echo "jobdash: tmux did not start, so this shell will not survive a cut link." >&2
    shell_in .
  fi
  # tmux refuses a terminal that the node does not know.
  ! command -v tput >/dev/null || tput clear >/dev/null 2>&1 || export TERM=xterm-256color
  # -d ends the client of a link that was cut, and with it what that left on the login node.
  exec "$tmux" -u -S "$private/tmux" set -g status-right-length 200 \; set -g status-right "$2" \; \
    attach -d
}

# start_tmux TMUX FOLDER: this runs in the job. Start a session unless there is one.
start_tmux() {
  ! "$1" -S "$JOBDASH_TEMP/tmux" has-session 2>/dev/null || return 0
  echo ". $(quoted "$JOBDASH_TEMP/library"); shell_in ." >"$JOBDASH_TEMP/shell"
  set -- "$1" "$2" "exec /bin/sh $(quoted "$JOBDASH_TEMP/shell")"
  # tmux leaves its parent, so a scheduler without cgroups would not end it with the job.
  (unset TMUX; cd "$2" && "$1" -u -S "$JOBDASH_TEMP/tmux" new-session -d -s dev "$3" \; \
    set -g default-command "$3" \; set -g destroy-unattached off \; set -s exit-unattached off \; \
    run-shell -b "while kill -0 $$ 2>/dev/null; do sleep 1; done; kill #{pid}")
}

# report_jupyter RUN FOLDER: have the job start Jupyter unless it runs. Print the file in which
# Jupyter notes its port and token or, if it has ended, the end of its log on stderr.
report_jupyter() {
  find_job "$1"
  ask_job start_jupyter "$2" && read -r pid <"$private/jupyter/pid" || return
  while is_alive "$pid"; do
    for file in "$private"/jupyter/runtime/*server-*.json; do
      grep -qs '^}' "$file" && cat "$file" && return
    done
    sleep 0.1
  done
  tail -n 3 "$private/jupyter/log" >&2
}

# is_alive PID: the job reaps a child only when it next starts one, so a zombie does not count.
is_alive() { kill -0 "$1" 2>/dev/null && ! grep -qs '^State:.Z' "/proc/$1/status"; }

# start_jupyter FOLDER: this runs in the job. The token goes in a variable, which unlike a command
# line only this user can read. The log shows the token too, so it stays in the private folder.
start_jupyter() {
  home=$JOBDASH_TEMP/jupyter
  { read -r pid <"$home/pid"; } 2>/dev/null && is_alive "$pid" && return
  rm -rf "$home" && mkdir "$home" || return
  (
    JUPYTER_TOKEN=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
    export JUPYTER_TOKEN
    # shellcheck disable=SC2016 # The inner shell expands these.
    exec_in "$1" /bin/sh -c 'export JUPYTER_RUNTIME_DIR="$0/runtime"
      for program in jupyter-lab jupyter-notebook jupyter-server; do
        ! command -v "$program" >/dev/null || exec "$program" --no-browser --ip=127.0.0.1
      done
      echo jobdash-no-jupyter' "$home"
  ) >"$home/log" 2>&1 &
  echo $! >"$home/pid"
}

# stop_jupyter RUN
stop_jupyter() { find_job "$1" && read -r pid <"$private/jupyter/pid" && kill -KILL "$pid"; }
