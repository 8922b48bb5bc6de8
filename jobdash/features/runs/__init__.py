"""Runs: the work of one `submit` or `map`, each with its jobs and a folder on the cluster.

Entry points: `create.submit_run`, `dry_run.describe_run`, `listing.list_runs`,
`listing.resolve_run`, `results.read_values`, `printing.ValuePrinter`, `diff.compare_runs`,
`cleanup.plan_clean` and `cleanup.RunCleaner`.
"""
