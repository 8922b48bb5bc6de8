# shellcheck shell=sh

# look_ahead SQUEUE SEPARATOR ENDED SACCT SEPARATOR JSON ID: run the three scripts in turn, while it
# seems that the next is needed. ENDED matches a final state. JSON is for when job ID has failed.
look_ahead() {
  jd_answer "$1" | LC_ALL=C awk -F "$2" -v ended="$3" '
    { print }
    NF > 3 && found < 2 { found = ($3 ~ ended) ? 1 : 2 }
    END { exit found }'
  in_queue=$?
  [ "$in_queue" -lt 2 ] || return 0
  jd_answer "$4" | LC_ALL=C awk -F "$5" -v id="$7" '
    { print }
    $1 == id "" { failed = $3 == "FAILED" && $4 ~ /:0$/ }
    END { exit !failed }' || return 0
  [ "$in_queue" != 0 ] || jd_answer "$6"
}
