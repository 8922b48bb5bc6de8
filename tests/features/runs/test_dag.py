"""Submitting a DAG: what is sent or refused, and its life on the real pool."""

import re

import pytest

import jobdash as api
from tests.features.runs.places import cli
from tests.support import jobdash
from tests.tui.driver import dashboard

FILES = {
    "node.sh": "#!/bin/sh\nPATH=/usr/bin\necho node $1; echo $1 >>out/ran; [ $1 != bad ]\n",
    "node.sub": (
        "executable = node.sh\narguments = $(JOB)\noutput = out/$(JOB).out\n"
        "request_memory = 64\nqueue\n"
    ),
    "quick.conf": "DAGMAN_USER_LOG_SCAN_INTERVAL = 1\n",
    "check.sh": "#!/bin/sh\nexit 3\n",
}
CHAIN = (
    *("JOB one node.sub", "JOB two node.sub", "JOB three node.sub"),
    *("PARENT one CHILD two", "PARENT two CHILD three"),
)


def write(folder, *lines, name="my.dag"):
    folder.mkdir(exist_ok=True)
    for file, text in {**FILES, name: "\n".join(["CONFIG quick.conf", *lines, ""])}.items():
        (folder / file).write_bytes(text.encode())
        (folder / file).chmod(0o755)


def save_as_on_windows(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))


@pytest.fixture
def pool(local):
    """HTCondor without SSH, for plans alone. With --upload, a DAG is sent as it is over SSH."""
    return local(scheduler="htcondor")


def plan(pool, *args):
    text = pool.submit(*args, "--dry-run").stdout
    return dict(re.findall(r"^(\w+(?: for)?)  +(.*)", text, re.MULTILINE))


def refusal(pool, *args):
    said = pool.submit(*args, status=2).stderr
    assert not pool.folder().exists()
    return " ".join(said.split())


@pytest.mark.parametrize("name", ["my.dag", "MY.DAG", "steps.txt"])
def test_a_dag_is_known_by_its_suffix_or_its_text(here, pool, name):
    write(here, *CHAIN, name=name)
    save_as_on_windows(here / name)
    if name == "steps.txt":
        assert "byte order mark" in refusal(pool, name, "--upload", name)
        write(here, *CHAIN, name=name)
    rows = plan(pool, name, "--upload", name)
    assert rows["Run"] == "c:r, a DAG"
    sent = rows["Uploads"].partition(": ")[2].split(", ")
    assert set(sent) == {name, "node.sh", "node.sub", "quick.conf"}


@pytest.mark.parametrize(
    "text", ["cat >x.dag <<E\nJOB a a.sub\nE\n", "#!/bin/sh\nJOB a b\n", "config set x\njob a b\n"]
)
def test_a_script_is_not_taken_for_a_dag(here, local, text):
    (here / "script").write_text(text)
    assert plan(local(), "script")["Run"] == "c:r, 1 job"


def test_only_htcondor_takes_a_dag(here, local):
    write(here, *CHAIN)
    assert "is a DAG for HTCondor, which c cannot run" in refusal(local(), "my.dag")


def test_paths_start_where_the_files_are(here, pool):
    write(here / "flow", *CHAIN)
    sending = ("flow/my.dag", "--upload", "flow/my.dag")
    assert plan(pool, *sending)["Folder"].endswith("/r/work/flow")
    assert plan(pool, "flow/my.dag")["Folder"] == str(here / "flow")
    (here / "flow/node.sh").unlink()
    assert "flow/node.sh" in refusal(pool, *sending)
    write(here)
    assert plan(pool, *sending)["Folder"].endswith("/r/work")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--mem", "1G"], "--mem does not reach a DAG"),
        (["--env", "A=1"], "--env does not reach a DAG"),
        (["--continue", "2"], "--continue does not reach a DAG"),
        (["--after", "7"], "--after does not reach a DAG"),
        (["--retries", "2"], "RETRY ALL_NODES"),
        (["fast"], "takes no arguments"),
        (["--option", "request_disk = 1G"], "is no option of condor_submit_dag"),
        (["--option=-no_submit"], "cannot follow a DAG that is submitted with -no_submit"),
        (["--upload", "my.dag", "--exclude", "*.sh"], "would not be sent: node.sh"),
    ],
)
def test_what_cannot_reach_a_dag_is_refused(here, pool, words, message):
    write(here, *CHAIN)
    assert message in refusal(pool, "my.dag", *words)


def test_only_the_account_and_the_options_are_asked_for(here, local):
    pool = local(scheduler="htcondor", defaults={"mem": "4G", "account": "lab"})
    write(here, *CHAIN)
    text = pool.submit("my.dag", "--option=-maxjobs 2", "--dry-run", "--verbose").stdout
    assert re.findall("Asks for +(.*)", text) == ["account lab", "-maxjobs 2"]
    assert re.search("condor_submit_dag -maxjobs 2 .*'accounting_group = lab' my.dag", text)


@pytest.mark.parametrize("sending", [[], ["--upload", "my.dag"]], ids=["in place", "sent"])
@pytest.mark.parametrize("file", ["gone.sub", "/nowhere/gone.sub", "../gone.sub"])
def test_a_missing_file_is_refused(here, pool, sending, file):
    write(here, *CHAIN, f"JOB last {file}", "PARENT three CHILD last")
    assert re.search(f"names files that are .*: {file}", refusal(pool, "my.dag", *sending))


def test_a_folder_that_holds_an_earlier_try_is_not_started_over_unasked(here, pool):
    write(here, *CHAIN)
    (here / "my.dag.rescue001").touch()
    assert "has a rescue file" in refusal(pool, "my.dag")
    assert plan(pool, "my.dag", "--option=-force")["Asks for"] == "-force"
    (here / "my.dag.lock").touch()
    assert "is running already" in refusal(pool, "my.dag", "--option=-force")


def test_what_would_stop_a_node_is_noted(here, pool):
    write(here, *CHAIN, "SCRIPT POST one check.sh")
    (here / "check.sh").chmod(0o644)
    assert "lacks folders that the DAG's nodes need: out" in plan(pool, "my.dag")["Note"]
    assert "check.sh is not executable" in plan(pool, "my.dag", "--upload", "my.dag")["Note"]


def test_a_dag_fails_by_its_script_and_is_mended_fetched_and_cleaned(here, remote):
    place = remote("htcondor")
    write(here, *map(str.lower, CHAIN), "script pre two check.sh", name="My.DAG")
    for name in ("My.DAG", "node.sub"):
        save_as_on_windows(here / name)
    counts = "1 completed, 1 failed, 1 never ran"
    assert counts in place.submit("My.DAG", "--wait", status=1).output
    why = cli("why", "c:r").stdout
    assert why.startswith("node two failed: its PRE script exited with 3.")
    assert "Never ran: three" in why
    assert counts in cli("runs").stdout
    assert "1 failed  1 completed  1 never ran" in cli("show", "c:r").stdout
    assert "submit files" in cli("restart", "c:r", "--mem=1G", "--dry-run", status=1).output

    (here / "check.sh").write_text("#!/bin/sh\n")
    cli("restart", "c:r", "--edited", "--yes")
    assert "3 completed" in cli("wait", "c:r").output
    assert re.findall(r"node (\w+)", cli("logs", "c:r").stdout) == ["one", "two", "three"]
    assert "has no values" in cli("results", "c:r", status=2).stderr
    cli("fetch", "c:r", "--to", "got")
    assert (here / "got/work/out/ran").read_text().split() == ["one", "two", "three"]
    cli("clean", "c:r", "--yes")
    assert not place.folder().exists()


@pytest.mark.long
def test_a_dag_on_the_cluster_is_resumed_and_rerun_in_its_folder(here, remote):
    place = remote("htcondor")
    write(here, *CHAIN, "SCRIPT POST two check.sh")
    place.account.sh("mkdir -p 'my flow/out'")
    for file in list(here.iterdir()):
        place.account.write(f"my flow/{file.name}", file.read_text())
        file.unlink()
    place.submit("my flow/my.dag", "--wait", status=1)
    assert cli("why", "c:r").stdout.startswith("node two failed: its POST script exited with 3.")
    assert "rescue file" in place.submit("my flow/my.dag", name="s", status=2).stderr

    place.account.write("my flow/check.sh", "#!/bin/sh\n")
    assert "not changed" not in cli("restart", "c:r", "--edited", "--dry-run").output
    place.submit("my flow/my.dag", "--option=-autorescue 1", "--wait", name="s")
    ran = ["one", "two", "two", "three"]
    assert place.path("my flow/out/ran").read_text().split() == ran
    assert "submitted again since" in cli("restart", "c:r", "--yes", status=1).output

    cli("rerun", "c:s", "--yes")
    cli("wait", "c:s-2")
    cli("clean", "c:s", "c:s-2", "--yes")
    assert place.path("my flow/out/ran").read_text().split() == [*ran, "one", "two", "three"]


@pytest.mark.long
async def test_a_final_node_and_a_nested_dag_hide_neither_the_name_nor_a_failure(here, remote):
    place = remote("htcondor")
    write(here, "JOB deep node.sub", name="inner.dag")
    nodes = ("SUBDAG EXTERNAL inner inner.dag", "JOB bad node.sub", "JOB plot node.sub")
    write(here, *nodes, "FINAL tidy node.sub", "PARENT inner CHILD bad", "PARENT bad CHILD plot")
    jobdash("submit", "--name", "r", "my.dag", "--wait", status=1)
    async with dashboard() as user:
        await user.sees(r"c:r +my\.dag .* 2/4 ✗1")

    (here / "node.sh").write_text(FILES["node.sh"].replace("!= bad", "!= none"))
    jobdash("restart", "c:r", "--edited", "--yes")
    jobdash("wait", "c:r")
    ran = (place.folder() / "work/out/ran").read_text().split()
    assert ran == ["deep", "bad", "tidy", "bad", "plot", "tidy"]


@pytest.mark.long
def test_run_follows_a_dag_and_a_rerun_starts_afresh(here, remote):
    place = remote("htcondor")
    write(here, *CHAIN)
    assert "three| node three" in jobdash("run", "--name", "r", "my.dag").stdout
    cli("rerun", "c:r", "--yes")
    cli("wait", "c:r-2")
    assert (place.folder("r-2") / "work/out/ran").read_text().split() == ["one", "two", "three"]


@pytest.mark.long
def test_python_submits_a_dag_whose_nodes_hand_files_on(here, remote):
    remote("htcondor")
    (here / "seed").write_text("grown\n")
    submit = (
        "executable = /bin/cp\narguments = $(from) $(to)\ntransfer_input_files = $(from)\n"
        "should_transfer_files = YES\nrequest_memory = 64\nqueue\n"
    )
    (here / "copy.sub").write_text(submit)
    first = ("JOB a copy.sub", 'VARS a from="seed" to="middle"')
    write(here, *first, "JOB b copy.sub", 'VARS b from="middle" to="end"', "PARENT a CHILD b")
    with api.connect() as cluster:
        run = cluster.submit("my.dag")
        assert run.wait()
        assert (run.fetch() / "work/end").read_text() == "grown\n"
