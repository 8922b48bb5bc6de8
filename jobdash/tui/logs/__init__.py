"""The log pager."""
