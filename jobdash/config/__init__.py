"""The config file: its shape, and reading it."""
