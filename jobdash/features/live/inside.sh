# shellcheck shell=sh
# These run inside a job. A command's status is printed after MARK, and the script itself exits 0:
# Slurm would record any other status as the job's DerivedExitCode.
# Frames are read by dd, as the head of macOS reads past its count, and refuses a count of 0.

# Reads the shell code that sets up the job's environment, which may be empty. It comes framed on
# stdin: it may hold a secret, and a command line is there for every user to see.
# On a terminal, bash's `read` would take more than the line with the size.
read_setup() {
  size=$(dd bs=1 count=12 2>/dev/null)
  setup=$(dd bs="${size%% *}" count=1 iflag=fullblock 2>/dev/null)
}

enter_folder() {
  cd "${jd_folder:-$1}" 2>/dev/null && return
  echo "jobdash: the job's folder ${jd_folder:-$1} is gone, or closed to you. Make it again." >&2
  exit 1
}

# exec_in FOLDER COMMAND...
exec_in() {
  enter_folder "$1"
  shift
  [ -n "$setup" ] || exec env -- "$@"
  export JOBDASH_SETUP="$setup"
  # shellcheck disable=SC2016 # The inner shell expands these.
  exec "$(command -v bash || echo /bin/sh)" -c 'eval "$JOBDASH_SETUP"; exec env -- "$@"' sh "$@"
}

# shell_in FOLDER: start the user's shell. Login files reset PATH, so the setup must come after
# them. That can be arranged for bash; any other shell is started without its login files.
shell_in() {
  [ -n "$setup" ] || exec_in "$1" "${SHELL:-/bin/sh}" -l
  case ${SHELL-} in */bash) ;; *) exec_in "$1" "${SHELL:-/bin/sh}" ;; esac
  enter_folder "$1"
  export JOBDASH_SETUP="$setup"
  exec "$SHELL" --rcfile /dev/fd/9 -i 9<<'END'
exec 9<&-
jd_start=$PWD
[ ! -r /etc/profile ] || . /etc/profile
for jd_file in ~/.bash_profile ~/.bash_login ~/.profile; do
  [ ! -r "$jd_file" ] || { . "$jd_file"; break; }
done
cd "$jd_start"
eval "$JOBDASH_SETUP"
END
}

# on_terminal TERM MARK FOLDER [COMMAND...]
on_terminal() {
  trap : INT QUIT
  trap 'exit 0' HUP TERM
  export TERM="$1"
  # The mark asks for the setup, once the terminal will neither echo it nor change it.
  settings=$(stty -g) && stty raw -echo
  printf '\000%s' "$2"
  read_setup
  [ -z "$settings" ] || stty "$settings"
  (shift 2; if [ $# = 1 ]; then shell_in "$1"; else exec_in "$@"; fi)
  printf '\000%s%d\n' "$2" $?
  exit 0
}

# on_pipes MARK FOLDER [COMMAND...]
# Input is framed, so that the end of the user's input differs from the end of jobdash.
on_pipes() {
  trap 'exit 0' HUP TERM
  [ $# -gt 2 ] || set -- "$@" "${SHELL:-/bin/sh}"
  read_setup
  exec 3<&0
  {
    exec <&3 2>/dev/null
    while read -r size && [ "$size" != 0 ] && dd bs="$size" count=1 iflag=fullblock 2>/dev/null; do :; done
    exec >&-
    cat >/dev/null
    kill -HUP 0
  } | {
    (shift; exec_in "$@") 3<&-
    printf '\000%s%d\n' "$1" $? >&2
    kill -HUP $$
  } &
  wait
}
