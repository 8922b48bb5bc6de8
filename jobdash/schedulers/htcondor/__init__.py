"""HTCondor, through its command-line tools."""
