# shellcheck shell=sh

sum=$(command -v sha256sum || echo shasum -a 256)

# survey_run RUN UPLOAD...: print the run's variables, a checksum of its inputs, and those of the
# user's code and uploads. NUL follows the first two. What jobs wrote among the uploads is newer than
# the list of uploads, and is left out.
# shellcheck disable=SC2086 # $sum and $older may be several words.
survey_run() {
  cd "$1" && shift || exit 1
  cat _code/env*.sh
  printf '\0'
  cat inputs/_part* 2>/dev/null | $sum
  printf '\0'
  find _code -type f \( -name '*.m' -o -name '*.py' -o -path _code/script \) \
    ! -path _code/runner.py ! -path '_code/jobdash_*.m' ! -path '_code/+jobdash/*' \
    ! -path '_code/modules/cloudpickle/*' -exec $sum {} +
  older=
  [ ! -f submissions/uploads ] || older='! -newer submissions/uploads'
  for upload; do
    find "work/$upload" -type f $older ! -path '*/__pycache__/*' -exec $sum {} +
  done
}
