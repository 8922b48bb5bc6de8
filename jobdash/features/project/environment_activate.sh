# shellcheck shell=sh

# jd_activate FOLDER VARIABLE [NAME=VALUE]...: use the environment that FOLDER/ready names.
jd_activate() {
  if ! { read -r jd_prefix <"$1/ready"; } 2>/dev/null; then
    echo "jobdash: this machine has no environment in $1. Run the project again to build it." >&2
    return 1
  fi
  jd_prefix=$1/$jd_prefix/env
  if [ -h "$jd_prefix/bin/python" ] && [ ! -e "$jd_prefix/bin/python" ]; then
    echo "jobdash: this machine lacks the Python that the environment was built with," \
      "$(readlink "$jd_prefix/bin/python"). Load one in job_setup that every node has." >&2
    return 1
  fi
  unset PYTHONHOME VIRTUAL_ENV CONDA_PREFIX UV_PYTHON
  export "$2=$jd_prefix" PATH="$jd_prefix/bin:${PATH:-/usr/bin:/bin}" PYTHONNOUSERSITE=1 \
    UV_PROJECT_ENVIRONMENT="$jd_prefix" UV_NO_SYNC=1
  shift 2
  [ $# = 0 ] || export "${@?}"
  set -- "$jd_prefix"/etc/conda/activate.d/*.sh
  [ -f "$1" ] || return 0
  # Conda packages write these scripts for bash, so it runs them, and hands back its variables.
  # shellcheck disable=SC1003,SC2016 # The other shell expands them.
  if command -v bash >/dev/null; then
    eval "$(bash -c 'for file; do . "$file" >&2; done; set +eu; quote=\'"'"'
      for name in $(compgen -e); do
        case $name in _ | SHLVL | PWD | OLDPWD | SHELLOPTS | BASHOPTS) continue ;; esac
        value=${!name//$quote/$quote\"$quote\"$quote}
        printf "export %s\n" "$name=$quote$value$quote"
      done' bash "$@" </dev/null)"
  else
    eval "$(sh -c 'for file; do command . "$file" >&2; done; export -p' sh "$@" </dev/null)"
  fi
}
