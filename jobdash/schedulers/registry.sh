# shellcheck shell=sh

# detect NAME PROGRAM CHECK...: print the names of the schedulers that are installed and set up.
# One that is alone is not checked: its own errors say better what is wrong.
detect() {
  installed=$(report false "$@")
  if [ "$(echo "$installed" | wc -l)" -lt 2 ]; then echo "$installed"; else report true "$@"; fi
}

# report CHECKED NAME PROGRAM CHECK...: print each NAME whose PROGRAM exists. If CHECKED is true,
# its CHECK must succeed too.
report() {
  checked=$1
  shift
  while [ $# -gt 0 ]; do
    { command -v "$2" && { ! "$checked" || "$3"; }; } >/dev/null 2>&1 && echo "$1"
    shift 3
  done
}

# has_schedd: fail where only HTCondor's clients are installed. It asks no daemon.
has_schedd() {
  condor_config_val SCHEDD_HOST || condor_config_val DAEMON_LIST | grep -i schedd ||
    [ -e "$(condor_config_val SCHEDD_ADDRESS_FILE)" ] || ! command -v condor_config_val
}
