"""The floor over SSH: the required libraries, one login and a bare squeue. It parses no job."""

import sys

import asyncssh
from pydantic import BaseModel
from textual.app import App
from textual.widgets import Static


class Login(BaseModel):
    ssh_config: str
    host: str
    user: str


class Listing(App):
    def compose(self):
        yield Static(markup=False)

    async def on_mount(self):
        login = Login(**dict(zip(Login.model_fields, sys.argv[1:], strict=True)))
        self.link = await asyncssh.connect(login.host, config=login.ssh_config, username=login.user)
        listed = await self.link.run("squeue --me")
        self.query_one(Static).update(listed.stdout[:3000])


if __name__ == "__main__":
    Listing().run()
