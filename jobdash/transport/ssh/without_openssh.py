"""Reading ssh_config with asyncssh's own parser, on a machine that has no `ssh`."""

import asyncssh

from jobdash.errors import LoginError

_KEYWORDS = (
    "CertificateFile ConnectTimeout GlobalKnownHostsFile HostKeyAlias IdentitiesOnly IdentityAgent "
    "IdentityFile PreferredAuthentications ProxyCommand ProxyJump ServerAliveInterval "
    "UserKnownHostsFile"
)
_DEFAULTS = {
    "identityfile": [f"~/.ssh/id_{kind}" for kind in ("rsa", "ecdsa", "ed25519")],
    "userknownhostsfile": ["~/.ssh/known_hosts"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts"],
}


def read_settings(
    alias: str, user: str | None, port: int | None, key_file: str | None, ssh_config: str | None
) -> dict[str, list[str]]:
    """In the form that `ssh -G` gives."""
    try:
        options = asyncssh.SSHClientConnectionOptions(
            host=alias,
            username=user or (),
            port=port or (),
            config=[ssh_config] if ssh_config else (),
            client_keys=None,
            agent_identities=None,
        )
    except (ValueError, OSError) as error:
        raise LoginError(
            f"Cannot read your ssh_config: {error}. Correct it, or install OpenSSH."
        ) from None
    settings = _DEFAULTS | {
        "hostname": [options.host],
        "user": [options.username],
        "port": [str(options.port)],
    }
    for keyword in _KEYWORDS.split():
        if value := options.config.get(keyword):
            settings[keyword.lower()] = value if isinstance(value, list) else [str(value)]
    if key_file:
        settings["identityfile"] = [key_file, *settings["identityfile"]]
    return settings
