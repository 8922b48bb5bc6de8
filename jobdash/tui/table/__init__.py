"""The job table: from snapshots to rows, and from rows to lines."""
