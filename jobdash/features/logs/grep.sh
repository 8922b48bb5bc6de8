# shellcheck shell=sh
export LC_ALL=C

# grep_logs MARK LOCALE GREP_FLAGS EXPRESSION PATH...: print a stat record for each path that exists,
# a NUL, and then `N:MARK PATH` for each log and `N:TEXT` for each line of it that matches. N counts
# the lines of all logs together. A long line loses its middle. Returns 2 if grep refuses EXPRESSION.
grep_logs() {
  mark=$1 locale=$2 flags=$3 expression=$4
  shift 4
  LC_ALL=$locale grep "$flags" -e "$expression" </dev/null
  [ $? != 2 ] || return 2
  describe_paths "$@"
  printf '\0'
  for path; do
    if [ ! -f "$path" ] || [ ! -s "$path" ]; then continue; fi
    if [ -r "$path" ]; then printf '%s\0' "$path"; else echo "$path: Permission denied" >&2; fi
  done | join_logs "$mark" | LC_ALL=$locale grep -a -n "$flags" -e "$expression" -e "^$mark " |
    awk 'length($0) > 4000 { $0 = substr($0, 1, 2000) " ... " substr($0, length($0) - 1999) } 1'
}

# join_logs MARK: print the files named on stdin without their colours, each after `MARK PATH`.
# One process for them all is ten times as quick as one for each of a thousand.
join_logs() {
  # shellcheck disable=SC2016 # It is awk's.
  xargs -0 awk -v mark="$1" '
    FNR == 1 { print mark " " FILENAME }
    index($0, "\033") { gsub(/\033\[[0-9;:?]*[A-Za-z]/, "") }
    { print }' /dev/null
}
