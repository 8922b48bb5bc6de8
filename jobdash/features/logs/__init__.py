"""Reading jobs' logs on a cluster, by byte offset.

Entry points: `reader.logs_of` (parts of logs), `tail.Tail` (the `logs` command),
`grep.grep_logs` (`logs --grep`), `pager.OpenLog` (the log pane),
`progress.read_progress` and `ranking.rank` (metrics).
"""
