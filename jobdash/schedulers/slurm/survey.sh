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
  sinfo -a -h -e -o '%R|%D|%c|%m|%G'
  echo '~~groups'
  id -Gn
  echo '~~variables'
  env | grep -E '^SBATCH_(ACCOUNT|PARTITION|QOS|RESERVATION|CLUSTERS)='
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
