# shellcheck shell=sh
# Each function works in the upload's destination. Paths in it start with "./".
# A loop over the paths must call no function: bash 4 copies all the arguments for each call, which
# takes 30 s for 20,000 files.

sum=$(command -v sha256sum || echo shasum -a 256) earlier=

# seed RUN PART NAME FILE...: copy the files from the newest other run whose PART has NAME.
# The checksums then show which of them are still current.
seed() {
  earlier=${earlier:-$(cd "${1%/*}" && ls -t -- */manifest.json)}
  for manifest in $earlier; do
    other=${1%/*}/${manifest%/*}
    if [ "$other" != "$1" ] && [ -e "$other/$2/$3" ]; then
      from=$other/$2
      shift 3
      printf '%s\0' "$@" | tar -C "$from" -chf - --null --no-recursion -T - | tar -xpf -
      return
    fi
  done 2>/dev/null
}

# print_sums NAMES_FILE FILE...: print the checksums, then NUL. Save the names for list_uploads.
print_sums() {
  names=$1
  shift
  # shellcheck disable=SC2086 # $sum may be a command with options.
  printf '%s\0' "$@" | tee "$names" | xargs -0 $sum 2>/dev/null
  printf '\0'
}

# unpack LAST: unpack stdin. Its last member shows that it was not cut between two files.
unpack() { tar -xof - && rm "$1"; }

make_executable() { printf '%s\0' "$@" | xargs -0 chmod u+x 2>/dev/null; }

# list_uploads NAMES_FILE MARK LIST: add the size and time of each uploaded file to LIST.
list_uploads() { describe_with_mark "$2" <"$1" >>"$3"; }

# The rest is for a --workdir, where the user's own files may be in the way.

# use_paths KEPT STAGE PLACING RECORD: name the kept folder, the staging folder, the file that
# shows that placing has begun, and the record of earlier uploads.
use_paths() { kept=$1 stage=$2 placing=$3 record=$4; }

# survey PATH...: print a letter for each path, then NUL and the record of earlier uploads.
# The letters: d is a folder, l a link to one, f anything else, and 0 nothing.
survey() {
  for path; do
    if [ -d "$path" ]; then if [ -h "$path" ]; then printf l; else printf d; fi
    elif [ -e "$path" ] || [ -h "$path" ]; then printf f
    else printf 0; fi
  done
  printf '\0'
  cat "$record" 2>/dev/null
}

# unpack_to_stage LAST: unpack stdin into the staging folder, or exit.
unpack_to_stage() {
  { mkdir "$stage" && (cd "$stage" && unpack "$1"); } || { rm -rf "$stage"; exit 1; }
  : >"$placing" || exit 1
}

# move_to FOLDER: move the NUL-separated paths on stdin there.
# shellcheck disable=SC2016 # The inner shell expands them.
move_to() { xargs -0 sh -c '[ $# = 0 ] || { mkdir -p "$0" && mv -f "$@" "$0"; }' "$1"; }

# place FOLDER PATH...: move paths of one folder from the stage into place, or exit.
# Whatever is in their way first goes to the kept folder.
place() {
  folder=$1
  shift
  for path; do if [ -e "$path" ] || [ -h "$path" ]; then printf '%s\0' "$path"; fi; done |
    move_to "$kept/$folder" || exit 1
  for path; do printf '%s\0' "$stage/$path"; done | move_to "$folder" || exit 1
}

# end_placing: print the checksums of the kept files, NUL, and all the kept paths.
end_placing() {
  rm -rf "$stage"
  # shellcheck disable=SC2086 # $sum may be a command with options.
  (cd "$kept" 2>/dev/null && find . -type f -exec $sum {} +; printf '\0')
  (cd "$kept" 2>/dev/null && find . ! -type d -print0)
}

# remove_placed PATH...: delete what was placed. A path that is still in the stage was never
# placed, so the file of that name is still the user's.
remove_placed() {
  if [ -e "$placing" ] && rm "$placing"; then
    for path; do [ -e "$stage/$path" ] || rm -f "$path" || rmdir "$path"; done
  fi
}

# restore_kept PATH...: move the kept files back, and replace nothing.
restore_kept() {
  for path; do
    [ -e "$kept/$path" ] || [ -h "$kept/$path" ] || continue
    [ -e "$path" ] || [ -h "$path" ] || mv "$kept/$path" "$path"
  done
  rm -rf "$stage"
  remove_empty_folders
}

# delete_kept PATH...: delete these files from the kept folder.
delete_kept() {
  (cd "$kept" && printf '%s\0' "$@" | xargs -0 rm -f)
  remove_empty_folders
}

remove_empty_folders() {
  find "$kept" -depth -type d -exec rmdir {} +
  rmdir "${kept%/*}"
}

append_to_record() (umask 077; mkdir -p "${record%/*}" && printf '%s\n' "$1" >>"$record")

replace_record() { rm -f "$record"; append_to_record "$1"; }
