# shellcheck shell=sh

# dag_state DAG_FILE: print `locked` if it runs, `rescue` if it has a rescue file, `unfinished` if
# the last DAGMan job wrote one, and the name of that job.
dag_state() {
  [ ! -e "$1.lock" ] || echo locked
  for file in "$1".rescue[0-9][0-9][0-9] "$1"_multi.rescue[0-9][0-9][0-9]; do
    [ ! -e "$file" ] || echo rescue
  done
  grep -aE 'STARTING UP|Writing Rescue DAG' "$1.dagman.out" | tail -n 1 | grep -q Rescue &&
    echo unfinished
  tail -n 5 "$1.dagman.out" | grep -o 'condor_scheduniv_exec[.0-9]*'
}
