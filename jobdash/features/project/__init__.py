"""Projects: the files, settings and environment that go with `jobdash run`."""
