# shellcheck shell=sh
export LC_ALL=C

# grep_logs GREP_FLAGS EXPRESSION PATH...: print a stat record for each path that exists, a NUL,
# and then `PATH\001OFFSET:TEXT` for each matching line. A long line loses its middle.
# Returns 2 if grep refuses the expression.
grep_logs() {
  flags=$1 expression=$2
  shift 2
  grep "$flags" -e "$expression" </dev/null
  [ $? != 2 ] || return 2
  describe_paths "$@"
  printf '\0'
  for path; do
    if [ -f "$path" ] && [ -s "$path" ]; then printf '%s\0' "$path"; fi
  done | xargs -0 grep -a -b --null "$flags" -e "$expression" -- /dev/null | tr '\0' '\001' |
    awk 'length($0) > 4000 { $0 = substr($0, 1, 2000) " ... " substr($0, length($0) - 1999) } 1'
}
