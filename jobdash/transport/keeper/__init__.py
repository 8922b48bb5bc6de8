"""The keeper: a background process that holds logins for as long as another program runs.

MATLAB starts a new jobdash for each call. Each of those reaches its clusters through the keeper,
so the user logs in once, even on Windows, where `ssh` cannot share a login. For the same
reason `dev` and the editors' connections use a keeper there, which belongs to no program.
"""
