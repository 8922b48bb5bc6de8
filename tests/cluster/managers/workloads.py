"""Work for the real managers in the testbed's /opt/tools. Each function starts it and returns."""

PATH = "PATH=/opt/tools/bin:$PATH"

SNAKEFILE = """\
SAMPLES = {samples!r}

rule all:
    input: expand("{last}/{{s}}.txt", s=SAMPLES)

rule trim:
    output: "trim/{{s}}.txt"
    log: "logs/trim/{{s}}.log"
    shell: "sh step.sh trim {{wildcards.s}} >{{output}} 2>{{log}}"

rule align:
    input: "trim/{{s}}.txt"
    output: "align/{{s}}.txt"
    log: "logs/align/{{s}}.log"
    shell: "sh step.sh align {{wildcards.s}} >{{output}} 2>{{log}}"

rule quantify:
    input: "align/{{s}}.txt"
    output: "quantify/{{s}}.txt"
    shell: "sh step.sh quantify {{wildcards.s}} >{{output}}"
"""

STEP = """\
case $1-$2 in
  trim-S02) [ -e tried ] || { touch tried; echo "OSError: Stale file handle" >&2; exit 1; } ;;
  trim-S07) echo "gzip: reads/$2.fq.gz: No such file or directory" >&2; exit 1 ;;
  align-S11|align-S16) echo "[E::bwa_idx_load] fail to locate the index files" >&2; exit 1 ;;
  quantify-S04) echo "ValueError: no reads were assigned" >&2; exit 1 ;;
esac
echo "$1 of $2"
"""

SUBMITIT = """\
import submitit

def fit(rate):
    import os, time
    if rate == "slow":
        open("begun", "w")
        time.sleep(600)
    if rate == 2 and not os.path.exists("mended"):
        raise ValueError("loss is NaN")
    open(f"fit-{rate}.txt", "w").write("done")

executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=5, slurm_mem="300M", slurm_signal_delay_s=5)
print(*(job.job_id for job in executor.map_array(fit, %r)))
"""

HYDRA = """\
import os
import hydra

@hydra.main(version_base=None)
def train(config):
    if config.lr > 0.5 and not os.path.exists("mended"):
        raise ValueError(f"loss is NaN at lr {config.lr}")
    open(f"trained-{config.lr}.txt", "w").write("done")

if __name__ == "__main__":
    train()
"""

DASK = """\
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

options = {"host": "127.0.0.1", "dashboard_address": None}
with SLURMCluster(cores=1, memory="500MB", nanny=False, scheduler_options=options) as cluster:
    cluster.scale(jobs=2)
    with Client(cluster) as client:
        client.wait_for_workers(2)
        print(client.submit(sum, [1, 2]).result())
"""


def in_background(account, folder, command, tools="/opt/tools"):
    """`FOLDER/ended` appears when it has ended."""
    account.sh(
        f"cd {folder}; rm -f ended; PATH={tools}/bin:$PATH"
        f" setsid timeout 900 sh -c '{command}; touch ended' >driver.log 2>&1 &"
    )


def snakemake(account, samples, last="quantify", options="--retries 1"):
    account.sh("mkdir rnaseq")
    account.write("rnaseq/Snakefile", SNAKEFILE.format(samples=samples, last=last))
    account.write("rnaseq/step.sh", STEP)
    in_background(
        account,
        "rnaseq",
        f"snakemake --executor slurm --jobs 20 --keep-going {options} --latency-wait 1"
        " --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
        " --default-resources mem_mb=400 runtime=20 slurm_partition=batch",
    )


def submitit(account, rates):
    """Returns the jobs' ids."""
    account.sh("mkdir fits")
    account.write("fits/fit.py", SUBMITIT % (rates,))
    return account.sh(f"cd fits; {PATH} python fit.py").split()


def hydra(account):
    account.sh("mkdir sweep")
    account.write("sweep/train.py", HYDRA)
    in_background(
        account,
        "sweep",
        "python train.py -m +lr=0.01,0.9 +model=vit hydra/launcher=submitit_slurm"
        " hydra.launcher.mem_gb=1",
    )


def dask(account):
    account.sh("mkdir pool")
    account.write("pool/pool.py", DASK)
    in_background(account, "pool", "python pool.py")


def loop(account, count, options=""):
    """Every 40th sample lacks its input, and the 7th is bad. Returns the jobs' ids."""
    account.sh("mkdir -p reads/out")
    account.write(
        "reads/job.sh",
        """#!/bin/sh
[ $(( (${1#SRR} - 1100) % 40 )) != 0 ] || exec cat "raw/$1.fastq"
[ $1 != SRR1107 ] || { echo "ValueError: truncated record at line 88"; exit 1; }
echo counted >out/$1.counts
""",
    )
    return account.sh(
        f"cd reads; for n in $(seq 1101 {1100 + count}); do"
        f" sbatch --parsable --mem=50M {options} job.sh SRR$n --genome hg38; done"
    ).split()
