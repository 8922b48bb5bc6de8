# shellcheck shell=sh

# jd_use_mark MARK: set what follows each script's output.
jd_use_mark() { jd_mark=$1; }

# jd_prepare MARK START: get ready for calls of jd_script, whose scripts all begin with START.
jd_prepare() {
  jd_use_mark "$1"
  jd_start=$2 jd_limit="timeout --foreground -k 2"
  $jd_limit 9 true 2>/dev/null || jd_limit=
}

# jd_script SECONDS BEFORE REST: run a script in a shell of its own. If it overruns, end them all.
jd_script() {
  # shellcheck disable=SC2086 # The command has several words.
  printf '{ :\n%s%s%s\n} </dev/null\n' "$2" "$jd_start" "$3" | ${jd_limit:+$jd_limit "$1"} /bin/sh
  jd_status=$?
  case $jd_status in 124 | 137) exit "$jd_status" ;; esac
  jd_end_answer "$jd_status"
}

# jd_end_answer STATUS: mark the end of one script's output.
jd_end_answer() {
  printf '\n%s %d\n' "$jd_mark" "$1"
  printf '\n%s\n' "$jd_mark" >&2
}

# jd_answer SCRIPT: run a script within the time limit of the whole, and mark the end of its output.
jd_answer() {
  (eval "$1")
  jd_end_answer $?
}
