"""Nextflow and Open OnDemand are not installed: their files are written from their sources."""

from tests.support import jobdash, jobdash_json, until

SESSION = "ondemand/batch_connect/sys/jupyter/output/2d49fcfb-574c-4c3e-8b1a-0123456789ab"


def nextflow_task(account, folder, name, script, header=None):
    folder = f"rnaseq/work/{folder}"
    account.sh(f"mkdir -p {folder}")
    header = header or f"### ---\n### name: 'RNASEQ:{name}'\n### ..."
    account.write(f"{folder}/.command.run", f"#!/bin/bash\n{header}\n({script}) 2>.command.err\n")
    slurm_name = f"nf-RNASEQ_{name.replace(' ', '_')}"
    id = account.sh(
        f"cd {folder}; sbatch --parsable -J '{slurm_name}' -o $PWD/.command.log --no-requeue"
        " .command.run"
    )
    account.sh(f"echo 'submitted process {name} > jobId: {id}; workDir: x' >>rnaseq/.nextflow.log")
    return id


def test_nextflow_and_a_portals_session(account, configure):
    configure(hpc=account.settings("slurm", poll_seconds=2))
    account.sh("mkdir rnaseq; echo 'nextflow.Session - Run name: sad_curie' >rnaseq/.nextflow.log")
    good = nextflow_task(account, "0a/1b2c3d", "ALIGN (s1)", "true")
    bad = nextflow_task(account, "4e/5f6a7b", "ALIGN (s2)", "echo 'KeyError: chr9' >&2; exit 1")
    alike = nextflow_task(account, "8c/9d0e1f", "OTHER", "true", header="# my own")
    history = f"2026-01-01 10:00:00\t1m\tsad_curie\tERR\t1f\t{SESSION[-36:]}\tnextflow run main.nf"
    history += " -name run1"
    account.sh(f"mkdir -p rnaseq/.nextflow {SESSION}; echo '{history}' >rnaseq/.nextflow/history")
    session = account.sh(
        f"cd {SESSION}; sbatch --parsable -J sys/dashboard/sys/jupyter -o output.log"
        " --wrap 'echo password: x | tee vnc.passwd wayvnc.conf >connection.yml; echo 1 >notes.txt'"
    )
    until(lambda: len(account.sh("sacct -X -n -s CD,F -S now-3600 -E now -o JobID").split()) == 4)
    account.await_cleanup()

    assert {job["id"]: (job["owner"], job["label"]) for job in jobdash_json("ls")} == {
        good: ("nextflow", "ALIGN (s1)"),
        bad: ("nextflow", "ALIGN (s2)"),
        alike: (None, None),
        session: ("ondemand", "jupyter"),
    }
    assert jobdash_json("why", f"hpc:@{good}")["error_line"] == "KeyError: chr9"
    refusal = jobdash("restart", bad, "--yes", status=1).stderr
    assert f"nextflow run main.nf -resume {SESSION[-36:]}" in refusal
    listed = jobdash("fetch", session, "--include", "*", "--dry-run").stdout
    assert "notes.txt" in listed and "connection.yml" not in listed and "vnc" not in listed
