# shellcheck shell=sh
export LC_ALL=C

# check_path PATH: print `folder`, `file` or `special`, or else the system's reason why not.
# shellcheck disable=SC2012 # Only the error of ls is read.
check_path() {
  if [ -d "$1" ]; then
    if [ -r "$1" ] && [ -x "$1" ]; then echo folder; else echo Permission denied; fi
  elif [ -f "$1" ]; then
    if [ -r "$1" ]; then echo file; else echo Permission denied; fi
  elif [ -e "$1" ]; then echo special
  else ls -dL -- "$1" 2>&1 | tail -n 1 | sed 's/.*: //'
  fi
}

# list_path PATH MOST: print check_path's word, then a record for each of a folder's first MOST
# names, then a NUL, then a record for what each link among them leads to.
list_path() {
  kind=$(check_path "$1")
  printf '%s\n' "$kind"
  case $kind in
    file | special) describe_paths "$1" ;;
    folder)
      first_names "$1" "$2" | describe
      printf '\0'
      describe_targets "$1" "$2" ;;
  esac
}

# first_names FOLDER MOST: `head` counts lines, so NULs and line breaks change places for it.
first_names() {
  find "${1%/}/" -mindepth 1 -maxdepth 1 -print0 | tr '\0\n' '\n\0' | head -n "$2" | tr '\0\n' '\n\0'
}

# describe_targets FOLDER MOST: a link may lead to a file system that hangs, so try them first.
describe_targets() {
  limit='timeout 2'
  $limit true 2>/dev/null || limit=
  links_among "$@" | $limit xargs -0 ls -dL -- >/dev/null 2>&1
  [ $? = 124 ] || links_among "$@" | describe -L
}

links_among() {
  # shellcheck disable=SC2016 # The inner shell expands them.
  first_names "$@" | xargs -0 sh -c 'for f; do [ ! -h "$f" ] || printf "%s\0" "$f"; done' sh
}

# print_file PATH: print check_path's word on a line, and then the file.
print_file() {
  kind=$(check_path "$1")
  printf '%s\n' "$kind"
  [ "$kind" != file ] || cat <"$1"
}
