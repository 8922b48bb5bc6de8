"""The local memory: what was last seen, and what the scheduler will forget."""
