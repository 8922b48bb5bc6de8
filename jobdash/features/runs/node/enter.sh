# shellcheck shell=sh disable=SC2034,SC2154,SC1090,SC1091,SC2288,SC2215
# The template of a run's _code/enter.sh. job_script.py replaces each word between @ signs.

# Written by jobdash. Sourcing this gives a job, or a shell inside it, the run's variables.
# It never exits: it sets jd_problem to what went wrong. A job sets jd_run and jd_top beforehand.
[ -n "$jd_top" ] || jd_run=@run@ jd_top=@top@
jd_problem=''
@other_run@
jd_setup=@setup@
export JOBDASH_RUN=@name@ JOBDASH_RANKS=@ranks@ PYTHONUNBUFFERED=1
. "$jd_run/_code/env.sh"
@modules@
if [ -n "$jd_setup" ]; then
  jd_find_module
  eval "$jd_setup" || jd_problem="job_setup failed with status $?"
  set +eu
  . "$jd_run/_code/env.sh" # Again, so that what the user passed wins.
fi
@activation@
@search_paths@
