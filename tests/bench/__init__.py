"""Benchmarks beside the peers, on the testbed. See docs/performance.md."""
