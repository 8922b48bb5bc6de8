# shellcheck shell=sh

# submit_dag FOLDER DAG LINES AGAIN [OPTION]...: submit a DAG, with LINES before DAGMan's own.
# AGAIN is the option for a DAG that has run here before. LINES stay out of DAG.condor.sub, since
# they name one submission, and a restart reads that file.
submit_dag() {
  cd "$1" || return
  dag=$2 lines=$3 again=$4
  shift 4
  if [ -e "$dag.lock" ]; then
    echo "$dag is running already, as $PWD/$dag.lock shows" >&2
    return 1
  fi
  if [ -e "$dag.condor.sub" ] || [ -e "$dag.rescue001" ]; then set -- "$again" "$@"; fi
  said=$(condor_submit_dag -no_submit "$@" "$dag" 2>&1) || {
    status=$?
    printf '%s\n' "$said" >&2
    return "$status"
  }
  { printf '%s\n' "$lines"; cat -- "$dag.condor.sub"; } | condor_submit -terse -
}
