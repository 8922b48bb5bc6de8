"""No host key is accepted unasked, whatever ssh_config says."""

import pytest

from jobdash.config.models import ClusterConfig
from jobdash.errors import LoginError
from tests.support import TESTBED_HOME
from tests.transport.rig import PORT, Sshd, User, host_key, keygen, new_key

NAME = f"[127.0.0.1]:{PORT}"


@pytest.mark.parametrize("hashed", ["yes", "no"])
async def test_an_unknown_key_shows_its_fingerprint_and_asks(
    ssh, account, shell_for, tmp_path, hashed
):
    # A key on port 22 of the same address is another server's.
    before = f"damaged\n127.0.0.1 {new_key(tmp_path / 'other')}"
    ssh.known_hosts.write_text(before)
    config = ssh.cluster(
        account, HostKeyAlias=None, HashKnownHosts=hashed, StrictHostKeyChecking="no"
    )
    fingerprint = keygen("-lf", TESTBED_HOME / "trixie/etc/ssh/ssh_host_ed25519_key.pub").split()[1]
    user = User(False, True)

    with pytest.raises(LoginError, match="once in a terminal") as unasked:
        await shell_for(config).account()
    with pytest.raises(LoginError, match="cancelled"):
        await shell_for(config, user).account()
    assert ssh.known_hosts.read_text() == before
    await shell_for(config, user).account()

    assert fingerprint in str(unasked.value) and fingerprint in user.asked[1][1]
    assert host_key() in keygen("-F", NAME, "-f", ssh.known_hosts)
    assert (NAME in ssh.known_hosts.read_text()) == (hashed == "no")
    await shell_for(config).account()


async def test_keys_that_are_refused(ssh, account, shell_for, tmp_path):
    changed, revoked = tmp_path / "changed", tmp_path / "revoked"
    changed.write_text(f"login1 {new_key(tmp_path / 'old')}")
    revoked.write_text(f"login1 {host_key()}\n@revoked * {host_key()}\n")
    lax = {"UserKnownHostsFile": changed, "StrictHostKeyChecking": "no"}
    cases = {
        "gate": (lax, f"key of gate has changed.*ssh-keygen -f {changed} -R login1"),
        "behind": ({"ProxyJump": "gate"}, "key of gate has changed"),
        "revoked": ({"UserKnownHostsFile": revoked}, "cannot be trusted.*revoked"),
        "strict": ({"HostKeyAlias": "new", "StrictHostKeyChecking": "yes"}, "forbids asking"),
    }
    user = User(True)
    for alias, (keywords, message) in cases.items():
        with pytest.raises(LoginError, match=message):
            await shell_for(ClusterConfig(**ssh.add(alias, account, **keywords)), user).account()
    assert not user.asked

    with pytest.raises(LoginError, match=r"(?i)fingerprint|verif"):
        await shell_for(ssh.cluster(account, UserKnownHostsFile="none")).account()


async def test_a_host_certificate(ssh, account, shell_for, tmp_path):
    authority = new_key(tmp_path / "authority")
    account.path("host.pub").write_text(host_key())
    keygen("-s", tmp_path / "authority", "-h", "-I", "id", "-n", "login1", account.path("host.pub"))
    with Sshd(f"HostCertificate {account.home}/host-cert.pub") as server:
        config = ssh.cluster(account, Port=server.port)
        ssh.known_hosts.write_text(f"@cert-authority login* {authority}")
        await shell_for(config).account()

        ssh.known_hosts.unlink()
        user = User(True)
        await shell_for(config, user).account()
        assert len(user.asked) == 1
