import pytest

from tests.faults.scene import Scene
from tests.relay import Relay
from tests.transport.rig import PORT


@pytest.fixture
def scene_for(new_account, tmp_path, configure):
    """`scene_for(kind)` configures the cluster `hpc`, reached through a relay."""
    relays = []

    def make(kind, port=PORT):
        relays.append(Relay(port).__enter__())
        made = Scene(new_account(), kind, relays[-1], tmp_path)
        configure(hpc=made.settings)
        return made

    yield make
    for relay in relays:
        relay.__exit__()


@pytest.fixture(params=["slurm", "htcondor"])
def scene(request, scene_for):
    """Slurm by asyncssh, then HTCondor by OpenSSH."""
    return scene_for(request.param)
