"""Makes the pictures in screenshots/ from real jobs: `python -m tests.screenshots`."""
