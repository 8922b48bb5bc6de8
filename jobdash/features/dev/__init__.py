"""`jobdash dev`: a job that holds a node for a shell, Jupyter or an editor.

It is a run with a fixed name. Its folder outlasts each job, so the copy of the project does too.

1. `plan.plan_dev` finds the run and its job, if there are any. Nothing has changed yet.
2. `start.start_dev` submits a job unless one is active, and has `sync.py` send the user's edits.
3. `shell.join_shell`, `jupyter.start_jupyter` and `editor.open_code` work in the running job.
"""
