"""One protocol, and a folder for each scheduler. Nothing outside knows a scheduler's words."""
