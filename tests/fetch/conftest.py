from tests.logs.conftest import cluster

__all__ = ["cluster"]
