# shellcheck shell=sh
# An sshd inside a job. It runs as the user, serves one connection on stdin and stdout, and opens no
# port. Its keys come framed on stdin, and lie in a private folder on the node while it runs.

# serve_ssh FOLDER: print `jobdash-sshd USER`, and then speak SSH. FOLDER is the job's work folder.
# shellcheck disable=SC2154 # JobAccess.command sets the jd_ variables, and read_setup sets $setup.
serve_ssh() {
  # The scheduler may send every step the signals that are meant for the job's program.
  trap '' USR1 USR2
  trap 'exit 0' HUP INT TERM
  sshd=$(command -v sshd || command -v /usr/sbin/sshd || command -v /usr/local/sbin/sshd) ||
    { echo 'jobdash-no-sshd' >&2; exit 0; }
  private=$(mktemp -d 2>/dev/null || mktemp -d /tmp/jobdash.XXXXXX) || exit 0
  watcher=''
  trap 'rm -rf "$private"; [ -z "$watcher" ] || kill "$watcher" 2>/dev/null; exit 0' EXIT
  (
    umask 077
    for name in host_key authorized_keys session; do
      read_setup
      printf '%s\n' "$setup" | cat >"$private/$name" || exit
    done
    save_variables "${jd_folder:-$1}" >"$private/variables" && write_sshd_config >"$private/config"
  ) && "$sshd" -t -f "$private/config" </dev/null >&2 || exit 0
  if [ -n "$jd_roots" ] && [ "$jd_roots" != none ]; then
    end_with_job </dev/null >/dev/null 2>&1 &
    watcher=$!
  fi
  echo "jobdash-sshd $(id -un)"
  "$sshd" -i -e -f "$private/config"
}

# save_variables FOLDER: print the job's variables as shell code, since sshd clears them.
save_variables() {
  unset SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_ORIGINAL_COMMAND SSH_TTY DISPLAY TERM PWD OLDPWD
  [ -d "${XDG_RUNTIME_DIR-}" ] || unset XDG_RUNTIME_DIR # It may be the login node's.
  # Below level 2, each bash that sshd starts would read .bashrc, which could undo the job's setup.
  export JOBDASH_FOLDER="$1" SHLVL=2
  export -p
}

write_sshd_config() {
  # StrictModes would refuse the keys for lying below /tmp, which all may write to.
  printf '%s\n' "HostKey \"$private/host_key\"" "AuthorizedKeysFile \"$private/authorized_keys\"" \
    "ForceCommand exec /bin/sh '$private/session'" 'AuthenticationMethods publickey' \
    'StrictModes no' 'PidFile none' 'PrintMotd no' 'LogLevel FATAL' 'MaxSessions 100' \
    'ClientAliveInterval 30' 'ClientAliveCountMax 4' 'Subsystem sftp jobdash-sftp'
}

# HTCondor would keep an ended job in the queue for as long as the connection lasts.
end_with_job() {
  while kill -0 "${jd_roots%%[ ,]*}"; do sleep 1; done
  kill -HUP 0
}

# start_session SETUP: run what the client asks for, in the job's environment. A shell on a
# terminal starts in the job's folder. All else starts at home, as scp, rsync and editors expect.
start_session() {
  # shellcheck source=/dev/null
  command . "${0%/*}/variables"
  setup=$1 folder=$JOBDASH_FOLDER wanted=${SSH_ORIGINAL_COMMAND-}
  shift
  unset JOBDASH_FOLDER SSH_ORIGINAL_COMMAND
  [ -d "$folder" ] || folder=.
  case $wanted in
  jobdash-sftp*)
    PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec:$PATH
    exec sftp-server
    ;;
  '') [ ! -t 0 ] || shell_in "$folder" ;;
  *) set -- -c "$wanted" ;;
  esac
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec_in "$folder" /bin/sh -c 'cd "$0"; exec "$@"' "$PWD" "${SHELL:-/bin/sh}" "$@"
}
