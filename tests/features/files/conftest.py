from tests.features.fetch.test_fetch import work
from tests.features.logs.conftest import cluster

__all__ = ["cluster", "work"]
