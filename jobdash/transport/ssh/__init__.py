"""The two SSH transports, and what they share: ssh_config, prompts and error messages."""
