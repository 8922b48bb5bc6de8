# shellcheck shell=sh

# look_ahead SQUEUE SEPARATOR ENDED SACCT SEPARATOR MOST: run the first script, the second unless a
# job is active, and json_records for up to MOST failed jobs whose exit code squeue has forgotten.
# ENDED matches a final state.
look_ahead() {
  jd_answer "$1" | LC_ALL=C awk -F "$2" -v ended="$3" '
    { print }
    NF > 3 && $3 == "FAILED" { failed = 1 }
    NF > 3 && $3 !~ ended { active = 1 }
    END { exit active ? 2 : failed }'
  case $? in 0) most=$6 ;; 1) most=0 ;; *) return 0 ;; esac
  {
    failed=$(jd_answer "$4" | LC_ALL=C awk -F "$5" -v most="$most" '
      { print | "cat >&3" }
      $1 ~ /^[0-9_+]+$/ && $3 == "FAILED" && $4 ~ /:0$/ && count++ < most { ids = ids "," $1 }
      END { close("cat >&3"); if (count <= most) print substr(ids, 2) }')
  } 3>&1
  [ -z "$failed" ] || jd_answer "json_records $failed"
}
