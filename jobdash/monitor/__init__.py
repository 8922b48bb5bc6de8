"""Polling many clusters at once, and publishing what changes."""
