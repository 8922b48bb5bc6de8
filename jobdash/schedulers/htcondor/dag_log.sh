# shellcheck shell=sh

# read_dag_log LOG FROM PATTERN: print the log's size, then the matching lines from byte FROM on.
read_dag_log() {
  [ -f "$1" ] && [ -r "$1" ] || return
  size=$(($(wc -c <"$1"))) from=$2
  [ "$size" -ge "$from" ] || from=0
  echo "$size"
  [ "$size" -gt "$from" ] || return
  tail -c +$((from + 1)) "$1" | head -c $((size - from)) | LC_ALL=C grep -aE "$3"
}
