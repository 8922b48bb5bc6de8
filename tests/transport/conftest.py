import pytest

from jobdash.transport.hosts import Hosts
from tests.relay import Relay
from tests.transport.rig import PORT, TRANSPORTS, SshConfig


@pytest.fixture(params=TRANSPORTS)
def ssh(request, new_account, tmp_path):
    """On each transport in turn."""
    return SshConfig(tmp_path, request.param)


@pytest.fixture
def relay():
    with Relay(PORT) as started:
        yield started


@pytest.fixture
async def shell_for():
    """`shell_for(config, user)` is a new sitting."""
    made = []

    def make(config, prompter=None):
        made.append(Hosts(prompter))
        return made[-1].shell(config)

    yield make
    for hosts in made:
        await hosts.close()
