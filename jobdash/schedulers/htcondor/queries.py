"""Asking HTCondor for ads."""

import json
from collections.abc import Sequence
from shlex import quote
from typing import Any

from jobdash.schedulers.htcondor.commands import Commands


def has_token(token: str) -> str:
    return f'regexp("^jobdash1:{token}:", JobdashTag) =?= true'


class Queries:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    async def queue(self, constraint: str, attributes: Sequence[str]) -> list[dict[str, Any]]:
        return await self._ads("condor_q", constraint, attributes)

    async def factories(self, constraint: str) -> list[dict[str, Any]]:
        return await self._ads("condor_q -factory", constraint, ["ClusterId"])

    async def history(self, constraint: str, attributes: Sequence[str], since: float) -> list[dict[str, Any]]:
        return await self._ads(f"condor_history -since 'EnteredCurrentStatus<{int(since) - 300}'", constraint, attributes)

    async def _ads(self, program: str, constraint: str, attributes: Sequence[str]) -> list[dict[str, Any]]:
        output = await self._commands.ask(f"{program} -constraint {quote(constraint)} -json -attributes {','.join(attributes)}")
        return list(json.loads(output.strip() or b"[]"))
