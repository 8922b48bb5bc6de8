# shellcheck shell=sh
# The staging folder holds the run's new manifest.json, job.sh and _code, and lists of paths in the
# work folder: copies, backups, caches, delete and prune.

# describe_own PATH...: describe the paths, and not what a link among them leads to.
describe_own() { [ $# = 0 ] || printf '%s\0' "$@" | describe; }

# unpack_stage STAGE: unpack stdin into a new staging folder, and go there.
unpack_stage() { mkdir "$1" "$1/files" && cd "$1" && tar -xmof - && [ -f job.sh ]; }

discard_stage() { chmod_folders u+w "$1" 2>/dev/null; rm -rf "$1"; }

# extract SNAPSHOT: copy the files that `copies` lists from the snapshot to the stage.
extract() {
  [ -s copies ] || return 0
  (cd "$1/files" && tar -cf - --null -T -) <copies >copies.tar && tar -xmof copies.tar -C files
}

# replace_work STAGE WORK KEPT MARK LIST: put the staged files into the work folder. Add their sizes
# and times to LIST, as copy_snapshot does. The links take no space, so a quota cannot stop them.
replace_work() (
  cd "$2" && remove_listed "$1" && xargs -0 rm -rf <"$1/caches" || exit 1
  # shellcheck disable=SC2016 # The inner shell expands them.
  xargs -0 sh -c 'for path; do
    [ -e "$path" ] || [ -h "$path" ] || continue
    mkdir -p "$0/${path%/*}" && mv "$path" "$0/$path" || exit 255
  done' "$3" <"$1/backups" || exit 1
  link_tree "$1/files" .
  status=$?
  [ ! -s "$1/copies" ] || describe_with_mark "$4" <"$1/copies" >>"$5"
  exit "$status"
)

# replace_code STAGE RUN: replace what the jobs run, but keep the run's variables.
# The old _code has the mark of a half-edited run, so it goes only after the manifest has changed.
replace_code() {
  copy_variables "$2" "$1/_code" && mv "$1/manifest.json" "$1/job.sh" "$2" &&
    mv "$2/_code" "$1/old" && mv "$1/_code" "$2" && rm -rf "$1"
}
