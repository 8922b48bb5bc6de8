"""One terminal screen for all your cluster jobs."""
