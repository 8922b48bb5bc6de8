# shellcheck shell=sh

# survey: print what decides whether a request can ever start. Each part follows a line ~~NAME.
# Only the first two must succeed: a site may keep the others from its users, or have no accounting.
survey() {
  user=$(id -un)
  echo '~~config'
  config=$(scontrol show config) || return
  echo "$config" | grep -E '^(AccountingStorage(Enforce|Type)|CliFilter|ClusterName|JobSubmit|PrivateData)'
  echo '~~partitions'
  scontrol -a -o show partition || return
  echo '~~nodes'
  sinfo -a -h -e -o '%R|%D|%c|%m|%G|%N'
  echo '~~reservations'
  scontrol -o show reservation
  echo '~~groups'
  id -Gn
  echo '~~variables'
  env | grep -E '^SBATCH_(ACCOUNT|PARTITION|QOS|RESERVATION|CLUSTERS|TIMELIMIT)='
  echo '~~rerouting'
  scontrol show federation | grep Sibling
  head -c 2 "$(command -v sbatch)" | grep '#!'
  if echo "$config" | grep -q accounting_storage/slurmdbd; then
    echo '~~usage'
    scontrol -o show assoc_mgr flags=assoc,qos "users=$user"
    echo '~~qos'
    timeout 3 sacctmgr -nP show qos format=name,flags,maxtrespu || return 0
    echo '~~associations'
    timeout 3 sacctmgr -nP show user "$user" withassoc \
      format=cluster,defaultaccount,account,partition,qos,defaultqos
  fi
  return 0
}

# try_partitions SECONDS NAMES OPTION...: for each partition in NAMES, print its name, the time and
# what `sbatch --test-only` says of such a job. Those that SECONDS leave no time for are left out.
try_partitions() {
  echo '~~trials'
  end=$(($(date +%s) + $1)) names=$2
  shift 2
  printf '%s\n' "$names" | while read -r name; do
    if [ -z "$name" ] || [ "$(date +%s)" -ge "$end" ]; then break; fi
    said=$(sbatch --test-only "$@" "--partition=$name" --wrap=true 2>&1 </dev/null | tr '\n' ' ')
    printf '%s %s %s\n' "$name" "$(date +%s)" "$said"
  done
}

# few_partitions MOST: print the partitions that are up and shown, unless there are more than MOST.
few_partitions() {
  names=$(sinfo -h -o '%R %a' | sed -n 's/ up$//p' | sort -u)
  [ "$(printf '%s\n' "$names" | wc -l)" -gt "$1" ] || printf '%s\n' "$names"
}

# contention: print the nodes that are wholly idle, then why jobs wait in which partitions.
contention() {
  echo '~~contention'
  waiting=$(timeout 5 squeue -a -h -t PD -o '%P %r') || return 0
  sinfo -a -h -o '%t %N' | sed -n 's/^idle //p'
  echo '~~waiting'
  printf '%s\n' "$waiting" | sort -u
}
