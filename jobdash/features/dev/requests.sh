# shellcheck shell=sh
# The whole program of a dev job. What a step starts ends with that step, so tmux and Jupyter have to
# be started by the job itself. It runs the scripts that `ask_job` in session.sh hands it, in turn.

# serve_requests FILE: write to FILE where the job's private folder is, and serve until the job ends.
serve_requests() {
  mkfifo "$JOBDASH_TEMP/requests" && exec 4<>"$JOBDASH_TEMP/requests" || exit 1
  echo "$JOBDASH_TEMP" | cat >"$1" || exit 1
  echo "Ready on $(uname -n). Join it with: jobdash dev --name $JOBDASH_RUN"
  while read -r request <&4; do
    # shellcheck source=/dev/null
    command . "$request" 4<&- </dev/null >"$request.out" 2>&1
    echo $? >"$request.status"
  done
}
