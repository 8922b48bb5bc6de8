# shellcheck shell=sh
# Puts edited files into a dev run's work folder. STAGE is as in replace_files.sh, and OLD is the
# snapshot that the folder was last brought up to. A file that differs from OLD's was changed on the
# cluster. It is left alone, and its name is printed. Each file is compared just before it is
# replaced, since the user may be editing meanwhile.

exists() { [ -e "$1" ] || [ -h "$1" ]; }

is_same() {
  if [ -h "$1" ] || [ -h "$2" ]; then
    [ -h "$1" ] && [ -h "$2" ] && [ "$(readlink "$1")" = "$(readlink "$2")" ]
  else
    [ -f "$1" ] && cmp -s "$1" "$2"
  fi
}

# is_blocked ./NAME: succeed if a link or a file stands where one of its folders should be.
is_blocked() {
  above=${1%/*}
  while [ "$above" != . ]; do
    if [ -h "$above" ] || { [ -e "$above" ] && [ ! -d "$above" ]; }; then return 0; fi
    above=${above%/*}
  done
  return 1
}

# list_missing FOLDER ./NAME...: print the names that the folder lacks, and could be given.
list_missing() {
  cd "$1" 2>/dev/null || { shift; printf '%s\0' "$@"; return; }
  shift
  for name; do
    exists "$name" || is_blocked "$name" || printf '%s\0' "$name"
  done
}

# remove_untouched OLD ./NAME...
remove_untouched() {
  old=$1/files
  shift
  for name; do
    if is_blocked "$name" || ! exists "$name"; then continue; fi
    if is_same "$name" "$old/$name"; then
      rm -f "$name" || return
      rmdir -p "${name%/*}" 2>/dev/null || :
    else
      printf '%s\0' "$name"
    fi
  done
}

# replace_untouched OLD STAGE ./NAME...
replace_untouched() {
  old=$1/files new=$2/files
  shift 2
  for name; do
    if is_blocked "$name"; then
      printf '%s\0' "$name"
    elif ! exists "$name" || is_same "$name" "$old/$name"; then
      # mv would put the file inside the folder that a link leads to.
      [ ! -h "$name" ] || rm "$name" || return
      { [ -d "${name%/*}" ] || mkdir -p "${name%/*}"; } && mv -f "$new/$name" "$name" || return
    elif ! is_same "$name" "$new/$name"; then
      printf '%s\0' "$name"
    fi
  done
}

# list_as_sent STAGE MARK LIST: note the staged files' sizes and times, so that a fetch leaves them out.
list_as_sent() (
  cd "$1/files" || exit 1
  [ ! -s ../copies ] || describe_with_mark "$2" <../copies >>"$3" || :
)

# unlink_shared LINK TARGET: remove the link to a folder that is no longer shared.
unlink_shared() { [ "$(readlink "$1")" != "$2" ] || rm "$1"; }

# update_code STAGE RUN: put in what new shells and jobs read. The running job has its files open,
# which on NFS must not be replaced needlessly. The manifest goes last, so that a cut is made good.
update_code() {
  rm -rf "$2/_code/project" || return
  for file in "$1"/_code/* "$1/job.sh" "$1/manifest.json"; do
    target=$2/${file#"$1"/}
    is_same "$file" "$target" || mv -f "$file" "$target" || return
  done
}
