# shellcheck shell=sh

# read_labels RUN FILE FIRST LAST: print the file's first line, then those jobs' labels (from 0).
# Print "none" for a run that was made without the file, or has been deleted.
read_labels() {
  if [ -x "${1%/*}" ] && [ ! -e "$1/$2" ]; then echo none; fi
  LC_ALL=C sed -n "1p;$(($3 + 2)),$(($4 + 2))p" "$1/$2" 2>/dev/null | head -c 4000000
}
