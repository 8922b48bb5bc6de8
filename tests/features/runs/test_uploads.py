"""An upload sends no secret, and replaces nothing of the user's."""

import os
import re
import shutil

import pytest

from jobdash.errors import JobdashError, LargeUploadError
from jobdash.features.runs import mirror
from tests.features.runs.places import cli
from tests.support import FIXTURES

KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaA\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def kept(folder):
    """The kept files, by their old paths."""
    return {
        name.partition("/")[2]: text for name, text in contents(folder / ".jobdash-kept").items()
    }


@pytest.mark.parametrize("suite", ["trixie", "bookworm"])
def test_only_an_untouched_earlier_upload_is_replaced(remote, here, suite):
    place, odd = remote("slurm", suite), "src/-a 'b'\\\n.py"
    submit = ("--upload=.", "--workdir=proj", "--partition=parked", "--", "true")
    write(here, {"train.py": "one", odd: "one", "same.txt": "one"})
    place.account.sh("mkdir -p proj/src; chmod 755 proj/src; printf one >proj/same.txt")
    place.submit(*submit, name="a")
    cli("cancel", "c:a", "--yes")
    place.path("proj/train.py").write_text("edited there")
    write(here, {"train.py": "two", odd: "two", "same.txt": "two"})

    assert "same.txt, train.py: different" in place.submit("--dry-run", *submit).stdout
    said = place.submit(*submit, name="b").stderr
    [folder] = place.path("proj/.jobdash-kept").iterdir()
    assert "same.txt, train.py differed" in said and folder.name in said
    assert kept(place.path("proj")) == {"train.py": "edited there", "same.txt": "one"}
    shutil.rmtree(folder.parent)
    assert contents(place.path("proj")) == contents(here)
    assert place.path("proj/src").stat().st_mode & 0o777 == 0o755

    write(here, {"train.py": "three"})
    assert "differed" not in place.submit(*submit, name="c").stderr
    assert sorted(os.listdir(place.path("proj"))) == ["same.txt", "src", "train.py"]


def test_the_record_of_uploads_is_compacted_and_forgets_nothing(local, here, monkeypatch):
    monkeypatch.setattr("jobdash.features.runs.mirror._MOST_RECORD_LINES", 2)
    place = local()
    for number, name in enumerate("abcabc"):
        write(here, {name: str(number)})
        place.submit("--upload=.", f"--workdir={place.path('p')}", "--", "true", name=f"r{number}")
    assert contents(place.path("p")) == contents(here)
    [record] = place.path(".jobdash/uploads").iterdir()
    assert len(record.read_text().splitlines()) == 2


def test_a_changed_file_is_hashed_once(local, here, monkeypatch):
    place, digest_of, hashed = local(), mirror._digest_of, []
    monkeypatch.setattr(mirror, "_digest_of", lambda path: hashed.append(path) or digest_of(path))
    write(place.path("p"), {"train.py": "theirs"})
    write(here, {"train.py": "mine"})
    place.submit("--upload=.", f"--workdir={place.path('p')}", "--", "true")
    assert [path.name for path in hashed] == ["train.py"]
    assert kept(place.path("p")) == {"train.py": "theirs"}


def test_no_loop_over_the_uploads_calls_a_shell_function():
    """Under bash 4, which is `sh` on RHEL 8, such a loop takes quadratic time."""
    script = mirror._SCRIPT.text
    functions = set(re.findall(r"^(\w+)\(\)", script, re.MULTILINE))
    loops = re.findall(r"for path; do(.*?)\bdone\b", script, re.DOTALL)
    assert loops and not functions.intersection(re.findall(r"\w+", " ".join(loops)))


def test_dangling_links_in_the_way_are_kept_and_put_back(local, here, monkeypatch):
    async def refuse(*_):
        raise JobdashError("Refused.")

    place = local()
    write(here, {"a": "new", "sub/b": "new"})
    place.path("p/sub").mkdir(parents=True)
    for name in ("a", "sub/b"):
        place.path(f"p/{name}").symlink_to("nowhere")
    submit = ("--upload=.", f"--workdir={place.path('p')}", "--", "true")
    with monkeypatch.context() as patch:
        patch.setattr("jobdash.features.runs.shipment.submit_batches", refuse)
        place.submit(*submit, status=1)
    assert sorted(os.listdir(place.path("p"))) == ["a", "sub"]
    assert {os.readlink(place.path(f"p/{name}")) for name in ("a", "sub/b")} == {"nowhere"}
    assert "a, sub/b differed" in place.submit(*submit).stderr
    assert sum(path.is_symlink() for path in place.path("p/.jobdash-kept").rglob("*")) == 2
    assert contents(place.path("p")) == contents(here)


def test_a_refused_submit_leaves_the_folder_as_it_was(remote, here):
    place = remote("slurm")
    write(here, {"own.py": "one"})
    place.submit("--upload=.", "--workdir=proj", "--partition=parked", "--", "true", name="a")
    place.account.sh("cd proj; echo mine >train.py; echo file >data; mkdir out; echo x >out/x")
    before = contents(place.path("proj"))
    write(here, {"own.py": "two", "train.py": "old", "data/new": "", "out": "", "a/b/c": ""})
    place.submit("--upload=.", "--workdir=proj", "--option=-Cnowhere", "--", "true", status=1)
    assert contents(place.path("proj")) == before
    assert sorted(os.listdir(place.path("proj"))) == ["data", "out", "own.py", "train.py"]


def test_an_upload_that_fails_halfway_leaves_the_folder_as_it_was(remote, here):
    place = remote("slurm")
    place.account.sh("mkdir -p proj/z; cd proj; echo mine | tee a >z/b; chmod 555 z")
    write(here, {"a": "new", "z/b": "new"})
    said = place.submit("--upload=.", "--workdir=proj", "--", "true", status=1).stderr
    assert "Permission denied" in said
    assert contents(place.path("proj")) == {"a": "mine\n", "z/b": "mine\n"}


def test_a_submit_files_executable_replaces_no_edit(remote, here):
    place = remote("htcondor")
    write(here, {"run.sh": "#!/bin/sh\necho new", "job.sub": "executable = run.sh\nqueue\n"})
    (here / "run.sh").chmod(0o755)
    place.account.sh("mkdir proj; printf edited >proj/run.sh")
    assert "run.sh differed" in place.submit("--workdir=proj", "job.sub").stderr
    assert kept(place.path("proj")) == {"run.sh": "edited"}


def test_a_link_to_a_folder_stays_and_so_does_what_is_behind_it(local, here):
    place = local()
    write(place.path("common"), {"big": "theirs"})
    place.path("proj").mkdir()
    place.path("proj/data").symlink_to("../common")
    submit = ("--upload=data", f"--workdir={place.path('proj')}", "--", "true")
    write(here, {"data/big": "mine", "data/new": "new"})
    assert "is a link" in place.submit(*submit, status=2).stderr
    place.submit("--exclude=big", *submit)
    assert place.path("proj/data").is_symlink()
    assert contents(place.path("common")) == {"big": "theirs", "new": "new"}


def test_secrets_and_environments_go_only_when_named(local, here):
    place = local()
    sent = {"a.py": "", ".env.example": "", "id_rsa.pub": "", "deck.key": "*" * 20_000}
    secrets = {".env": "", "conf/.env.local": "", "conf/tls.pem": "", "deploy": KEY, ".ssh/x": ""}
    environments = {".venv/lib/x": "", "py311/pyvenv.cfg": "", "envs/a/conda-meta/x": ""}
    write(here, sent | secrets | environments | {"a.ckpt": "", "runs/old": "", "src/runs": ""})
    exclude = ("--exclude=*.ckpt", "--exclude=./runs")
    said = place.submit("--upload=.", *exclude, "--", "true").stderr
    assert contents(place.folder() / "work").keys() == {*sent, "src/runs"}
    [line] = [line for line in said.splitlines() if "Left out" in line]
    assert all(name in line for name in (".env,", "conf/tls.pem", "deploy", ".venv", "envs/a"))

    named = ("--upload=.env", "--upload=conf/tls.pem", "--upload=py311")
    said = place.submit("--upload=.", *named, "--", "true", name="named").stderr
    assert {".env", "conf/tls.pem", "py311/pyvenv.cfg"} < contents(
        place.folder("named") / "work"
    ).keys()
    assert "tls.pem" not in said and "deploy" in said


def test_a_large_upload_needs_consent_unless_the_cluster_has_it(local, here, monkeypatch):
    place = local()
    (here / "big").touch()
    os.truncate(here / "big", 501 * 2**20)
    said = place.submit("--upload=.", "--", "true", status=2).stderr
    assert "501 MB: big" in said and "--yes" in said and not place.folder().exists()

    os.truncate(here / "big", 2000)
    monkeypatch.setattr(LargeUploadError, "LIMIT_BYTES", 1000)
    place.submit("--upload=.", "--yes", "--", "true")
    place.submit("--upload=.", "--", "true", name="again")


def test_the_kept_samples_of_the_records_of_uploads_are_understood(local, here):
    place, samples = local(), FIXTURES / "uploads"
    write(here, {"train.py": "print(2)\n"})
    submit = ("--upload=train.py", f"--workdir={place.path('proj')}", "--", "true")
    place.submit(*submit, name="a")
    [record] = place.path(".jobdash/uploads").iterdir()
    shutil.copy(samples / "format-1.jsonl", record)
    place.path("proj/train.py").write_text("print(1)\n")
    assert "differed" not in place.submit(*submit, name="b").stderr

    place.submit("--upload=train.py", "--wait", "--", "true")
    shutil.copy(samples / "list-1", place.folder() / "submissions/uploads")
    assert "train.py" in cli("fetch", "c:r", "--dry-run").stdout
    os.utime(place.folder() / "work/train.py", (1798761600, 1798761600))
    assert "train.py" not in cli("fetch", "c:r", "--dry-run").stdout
