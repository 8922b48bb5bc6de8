"""The programs that `jobdash demo` runs. Each needs only the standard library."""
