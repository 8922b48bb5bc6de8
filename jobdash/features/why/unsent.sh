# shellcheck shell=sh

# none_exists PATH...: print "yes" if none of the paths exists.
none_exists() {
  for path; do
    [ ! -e "$path" ] || return 0
  done
  printf yes
}
