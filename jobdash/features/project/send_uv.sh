# shellcheck shell=sh

# receive_uv FOLDER: unpack a program from stdin, and name it FOLDER/uv only if it runs here.
receive_uv() {
  mkdir -p "$1" && new=$(mktemp "$1/.uv.XXXXXX") || exit 1
  trap 'rm -f "$new"' EXIT
  trap 'exit 1' HUP INT TERM
  gzip -d >"$new" && chmod 755 "$new" && "$new" --version && mv -f "$new" "$1/uv"
}
