"""Looks inside running jobs: what they use now, a shell there, their ports, and a host for `ssh`.

Entry points: `use.live_use_of`, `use.use_summaries`, `waiting.once_running`, `inside.run_in_job`,
`inside.shell_in_folder`, `forward.forward_port`, `ssh_host.make_ssh_host`, `ssh_host.carry_ssh`,
and `layout` for text and JSON.
"""
