"""`dev` and the editors' host on Windows, where a keeper holds the login."""

import re
import subprocess
import sys

import asyncssh
import pytest

from tests.features.dev.conftest import JUPYTER, listing
from tests.support import jobdash

pytestmark = pytest.mark.windows


async def test_an_ssh_client_gets_in_through_the_proxy(hpc, desk):
    (desk / "train.py").write_text("one\n")
    try:
        ref = jobdash("dev", "--detach").stdout.strip()
        block = jobdash("ssh-config", ref, "--install").stdout
        assert (desk.parent / ".ssh/config").read_text().startswith("Include ")
        setting = dict(re.findall(r"(?m)^  (\w+) (.*)$", block))
        # Wine has no ssh.exe, so asyncssh stands in, with the block's settings.
        words = [each.strip('"') for each in re.findall(r'"[^"]*"|\S+', setting["ProxyCommand"])]
        async with asyncssh.connect(
            setting["HostKeyAlias"],
            config=None,
            proxy_command=words,
            username=setting["User"],
            client_keys=[setting["IdentityFile"].strip('"')],
            known_hosts=setting["UserKnownHostsFile"].strip('"'),
        ) as connection:
            data = bytes(range(256)) * 999 + b"\r\n\x1a\n"
            assert (await connection.run("cat", input=data, encoding=None)).stdout == data
    finally:
        jobdash("logout")


def test_jupyter_is_forwarded(account, configure, desk, monkeypatch):
    configure(hpc=account.settings("slurm", job_setup=JUPYTER))
    (desk / "train.py").write_text("one\n")
    monkeypatch.setenv("BROWSER", "cmd /c rem %s")
    command = [sys.executable, "-m", "jobdash", "dev", "--jupyter", "--mem", "1G"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert listing(process.stdout.readline().decode().strip()) == {"train.py"}
        finally:
            process.kill()
            jobdash("logout")
