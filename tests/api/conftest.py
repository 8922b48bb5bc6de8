from tests.runs.conftest import here, local, remote

__all__ = ["here", "local", "remote"]
