"""Projects: the files, settings and environment that go with `jobdash run`.

1. `settings.find_project` finds the project's root, and reads its settings.
2. `contents.read_contents` lists and hashes its files, and chooses its environment.
3. `snapshots.plan_transfer` works out what the cluster lacks.
4. `environments.build_environment` installs the dependencies there.

`features/runs/` calls these, and makes a run of the result.
"""
