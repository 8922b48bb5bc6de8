# shellcheck shell=sh disable=SC2034,SC2154,SC1091
# The template of a run's job.sh. job_script.py replaces each word between @ signs.
# The variables are shared with jobdash.sh, and the sourced files exist only in a run's folder.

# Written by jobdash. The one argument is the number of the job.
@settings@

jd_node_temp_dir() { echo "@node_temp_dir@"; }
jd_task() {
@task@
}
jd_collect() {
@collect@
}

# jd_away means that the node shares no file system, and was sent a copy of the run's files.
if [ -f _code/jobdash.sh ]; then jd_run=$PWD jd_away=yes; else jd_away=; fi
. "$jd_run/_code/jobdash.sh"
