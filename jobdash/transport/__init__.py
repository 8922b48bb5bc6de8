"""Running shell commands on a host. A transport only starts `/bin/sh`; all else builds on that."""
