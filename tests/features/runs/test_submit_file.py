"""The files that go with an HTCondor submit file."""

import pytest

from jobdash.errors import UsageError
from jobdash.features.runs.submit_file import add_inputs
from jobdash.features.runs.uploads import Uploads
from jobdash.schedulers.htcondor.submit import HTCondorSubmitter
from tests.support import jobdash, jobdash_json

FILES = {
    **dict.fromkeys(("a.dat", "b.dat", "c.dat", ".hid.dat", "a.idx", "in0", "in1", "in_002"), ""),
    **dict.fromkeys(("r0/in", "r0/old.out", "r1/in", "p.X86_64", "here.sif", "prog"), ""),
    "list": "1, 5, a.dat\r\n1, 5, a.dat, b.dat\r\n",
    "more.inc": "data = c.dat\n",
    "tell": "#!/bin/sh\ntouch ran\n",
}
SENDS = "transfer_input_files = "
CASES = [
    (f"{SENDS}$(f)\nqueue lo, hi, f from list", "list a.dat b.dat"),
    (f"{SENDS}$(f)\nL = list\nqueue 2 lo hi f from [:1] $(L)", "list a.dat"),
    (f"{SENDS}$(f)\nqueue n,f from (\n 1 a.dat\n # 2 b.dat\n)", "a.dat"),
    (f"{SENDS}$(Item).dat\nqueue in [1:] (a, b\n c\n)", "b.dat c.dat"),
    (f"{SENDS}$Fn(f).idx\nqueue f matching files [:1] *.dat", "a.dat b.dat c.dat a.idx"),
    (f"{SENDS}$(d)in\nqueue d matching dirs r*", "r0/in r1/in"),
    (f"{SENDS}in$(Process)\nqueue\nqueue", "in0 in1"),
    (f"n = $(Step) + 1\nm = $INT(n) * 2\n{SENDS}in_$INT(m,%03d)\nqueue", "in_002"),
    (f"l = a, c\n{SENDS}$CHOICE(Process, l).dat\nqueue 2", "a.dat c.dat"),
    (f"{SENDS}a.dat\n{SENDS}$(transfer_input_files), \\\n $(no:b).dat\nqueue", "a.dat b.dat"),
    (f"initialdir = r$(Process)\n{SENDS}in, ../a.dat\nqueue 2", "r0/in r1/in a.dat"),
    ("initialdir = r0\nqueue", "r0/in r0/old.out"),
    (f"include : more.inc\ninclude ifexist : no\n{SENDS}$(data)\nqueue", "more.inc c.dat"),
    (f"if defined x\n{SENDS}a.dat\nelse\n{SENDS}b.dat\nendif\nqueue", "b.dat"),
    (f"{SENDS}r0/, osdf:///x, /data/x\ninput = $(x)\nqueue x in in1", "r0/in r0/old.out in1"),
    ("container_image = here.sif\nqueue", "here.sif"),
    ("arguments = --in=$(x) --out new\nqueue x in a.dat", "a.dat"),
    ("should_transfer_files = YES\narguments = a.dat\nqueue 1000000", ""),
    (f"{SENDS}gone\nqueue", "", "Not on this machine, so not sent: gone"),
    (f"{SENDS}../project\nqueue", "", "outside the submit file's folder"),
    (f"{SENDS}$(f)\nqueue f from ./tell |", "tell", "`./tell` runs only on the cluster"),
    (f"{SENDS}p.$$(Arch)\nqueue", "p.X86_64", "Only the cluster can complete"),
    ("queue matching *.none", "", "Nothing on this machine matches"),
]


@pytest.fixture(autouse=True)
def files(here):
    for name, text in FILES.items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_bytes(text.encode())


def chosen(here, text, options=()):
    submitter, uploads = HTCondorSubmitter(None), Uploads()
    own = submitter.adopt(f"executable = prog\n{text}\n", options)
    warnings = add_inputs(uploads, own, here / "job.sub", submitter)
    return {name: path for root in uploads.roots.values() for name, path in root.items()}, warnings


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_named_files_are_sent(here, case):
    text, expected, *warning = case
    entries, warnings = chosen(here, text)
    assert {name for name in entries if entries[name]} == {"prog", *expected.split()}
    assert warning[0] in warnings[0] if warning else not warnings
    assert not (here / "ran").exists()


def test_log_folders_are_made_and_options_count(here):
    text = "output = out/$(x)/log\nerror = $(Cluster)/e\nqueue x in a b"
    entries, _ = chosen(here, text, [f"{SENDS}$(x).dat"])
    assert entries.keys() == {"prog", "a.dat", "b.dat", "out/a", "out/b"}


@pytest.mark.parametrize("text", ["a = $(b)\nb = $(a)\ninput = $(a)", "include : loop"])
def test_a_file_that_refers_to_itself_is_refused(here, text):
    (here / "loop").write_text("include : loop\n")
    with pytest.raises(UsageError, match="refers to itself"):
        chosen(here, f"{text}\nqueue")


def test_jobs_get_their_listed_inputs_and_keep_their_labels(remote, here):
    place = remote("htcondor")
    (here / "prog").write_text("#!/bin/sh\necho *.dat in\n")
    (here / "prog").chmod(0o755)
    (here / "rows").write_text("prog r0 ../a.dat\nprog r1 ../a.dat, ../b.dat\n")
    (here / "job.sub").write_text(
        "executable = $(exe)\ninitialdir = $(dir)\narguments = \"-x '$(dir) y'\"\n"
        f"{SENDS}in, $(files)\noutput = logs/$(Process).out\nshould_transfer_files = YES\n"
        "request_memory = 20MB\nrequest_disk = 10MB\nqueue exe, dir, files from rows\n"
    )
    place.submit("--wait", "job.sub")
    assert jobdash("logs", "c:r").stdout.count(".dat") == 3
    assert sorted(job["label"] for job in jobdash_json("ls")) == ["-x 'r0 y'", "-x 'r1 y'"]
    assert not (place.folder() / "work" / "r0" / "old.out").exists()
