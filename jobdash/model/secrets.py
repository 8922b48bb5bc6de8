"""Recognising passwords and tokens in text, so that they are not shown or sent."""

import re

_SECRET_WORD = r"(?i:secret|passw|credential|(?:pass|pwd|token|key|auth|authorization)(?![a-z]))"
_SECRET_NAME = re.compile(_SECRET_WORD)
_VALUE = r"""(?:(?:Bearer|Basic|Token) )?(?:b?"[^"]*"?|b?'[^']*'?|[^\s,;&]+)"""

# In each rule, the first group stays and the rest of the match is hidden.
_RULES = [
    re.compile(rule)
    for rule in (
        # Any value in a URL's query: a signed link gives its parameters no telling names.
        r"""([?&][\w.%-]+=)[^\s&'")]+""",
        # The user and password in a URL, also where the line was cut off before the `@`.
        r"(://)(?:[^\s/]+(?=@)|[^\s/:]+:\d*[^\s/\d][^\s/]*$)",
        # API_KEY=x, Token: x, "password":"x"; but not a ref such as compass:4711
        rf"""({_SECRET_WORD}[\w-]*(?:\\?["'] ?[=:] *| ?= *|: +)){_VALUE}""",
        # --token x
        rf"((?<!\S)--[\w-]*{_SECRET_WORD}[\w-]* +){_VALUE}",
        r"(\b(?:Bearer|Basic) )[\w.~+/=-]{8,}",
        # Tokens that show their issuer.
        r"(\b(?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|ASIA|AIza|eyJ))[\w.-]{12,}",
        # A long run of letters and digits, such as a key of Weights & Biases or a webhook's path.
        r"((?<![A-Za-z0-9]))(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}",
    )
]


def is_secret_name(name: str) -> bool:
    """Tell whether a variable, option or column of this name may hold a secret."""
    return bool(_SECRET_NAME.search(name))


def mask_secrets(line: str) -> str:
    """Replace whatever may be a password or a token with `…`. It errs towards hiding."""
    for rule in _RULES:
        line = rule.sub(r"\1…", line)
    return line
