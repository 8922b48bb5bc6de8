"""Looking at a job's files where they are.

Entry points: `folder.JobFolder` (listing), `written.find_written` (which files are the job's),
`contents.stream_file` (the `cat` command) and `preview.read_preview`.
"""
