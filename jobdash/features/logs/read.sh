# shellcheck shell=sh
export LC_ALL=C

# read_log OFFSET LIMIT SINCE REACH PATH...: read the first PATH that was written since SINCE.
# Prints `missing`, `denied N`, or the line `file N INODE SIZE TIME OFFSET OUTLINE` and the data.
# N counts the paths from 0. `--lost PATTERN` may come before a path. OUTLINE is the log's number
# in what `outlines` will print, or 0.
read_log() {
  at=$1 limit=$2 since=$3 reach=$4
  shift 4
  with_log print_part "$@"
}

# choose_log PATH...: like read_log, but leave the reading to `read_chosen`. Prints `chosen N FILE`.
choose_log() {
  with_log choose "$@"
}

# with_log FUNCTION PATH...: call it on each readable PATH until it succeeds, with the file on stdin.
with_log() {
  action=$1 n=-1
  shift
  while [ $# != 0 ]; do
    if [ "$1" = --lost ]; then match_one "$2" "$3"; shift 3; else f=$1; shift; fi
    n=$((n + 1))
    if [ -f "$f" ]; then
      [ -r "$f" ] || { echo denied "$n"; return; }
      "$action" <"$f" && return
      continue
    fi
    while [ "${f%/*}" != "$f" ] && [ ! -e "$f" ]; do f=${f%/*}; done
    if [ -d "$f" ] && [ ! -x "$f" ]; then echo denied "$n"; return; fi
  done
  echo missing
}

# Size and data come from one open file.
print_part() {
  # shellcheck disable=SC2046 # Three numbers. The second form is BSD's.
  set -- $(stat -L -c '%i %s %Y' /dev/stdin 2>/dev/null || stat -f '%i %z %m')
  [ "$3" -ge "$since" ] || return 1
  [ "$at" -ge 0 ] || at=$(($2 + at > 0 ? $2 + at : 0))
  count=$(($2 - at < limit ? $2 - at : limit))
  outline=0
  if [ "$reach" -gt 0 ] && [ "$at" -gt 0 ]; then plan_outline "$f" "$at" "$reach"; fi
  echo file "$n" "$1" "$2" "$3" "$at" "$outline"
  if [ "$count" -le 0 ]; then :
  elif [ "$at" -eq 0 ]; then head -c "$count"
  else tail -c "+$((at + 1))" | head -c "$count"
  fi || exit # A read error fails the whole batch.
}

# stream_log PATH INODE OFFSET COUNT: print these bytes, or nothing if PATH is now another file.
stream_log() {
  [ -f "$1" ] || return
  case $(stat_all "$1") in " $2 "*) tail -c "+$(($3 + 1))" <"$1" | head -c "$4" ;; esac
}

chosen='' serial=0
choose() {
  serial=$((serial + 1))
  eval "file$serial=\$f"
  chosen="$chosen \"\$file$serial\""
  printf 'chosen %s %s' "$n" "$f"
}

# read_chosen MARK TOOL COUNT: print the chosen files' stats, MARK, COUNT bytes of each by `head` or
# `tail`, MARK, and the stats again. With /dev/null at both ends, each file's data lies between two
# headings.
read_chosen() {
  mark=$1 tool=$2 count=$3
  eval "set -- $chosen"
  chosen=''
  stat_all "$@"
  printf %s "$mark"
  "$tool" -c "$count" -- /dev/null "$@" /dev/null
  printf %s "$mark"
  stat_all "$@"
} 2>/dev/null

# match_one PATTERN PATH: set f to the only match, or else to PATH.
match_one() {
  f=$2
  eval "set -- $1"
  if [ $# = 1 ] && [ -e "$1" ]; then f=$1; fi
}

# stat_all PATH...: print ` INODE SIZE TIME PATH` for each. The second form is BSD's.
stat_all() {
  stat -L -c ' %i %s %Y %n' -- "$@" || stat -L -f ' %i %z %m %N' -- "$@"
} 2>/dev/null

# keep_stats PATH...: one `stat` process for every later call of if_changed.
keep_stats() {
  stats=$(stat_all "$@")
}

# if_changed STAT COMMAND...
if_changed() {
  case ${stats-} in *"$1"*) echo same ;; *) shift; "$@" ;; esac
}
