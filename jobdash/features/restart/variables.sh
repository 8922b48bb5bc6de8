# shellcheck shell=sh

# copy_variables RUN FOLDER: copy the files with a run's variables, and those of its first submit.
copy_variables() {
  for file in "$1"/_code/env.sh "$1"/_code/env.*.sh "$1"/_code/*.env; do
    [ ! -f "$file" ] || cp -p "$file" "$2" || return
  done
}
