"""An hour of job churn with seeded faults: `python -m tests.soak`."""
