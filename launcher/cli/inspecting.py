"""Asks about one model: the running launcher, or with -config one that is started for that."""

import asyncio
from argparse import Namespace
from urllib.parse import quote

from launcher.chat.types import Json
from launcher.cli.remote import Remote


def ask(arguments: Namespace, route: str, body: bytes | None = None, query: str = "") -> Json:
    """`route` is followed by the model's name."""
    target = f"{route}/{quote(arguments.model, safe='')}{query}"

    def call(remote: Remote) -> Json:
        return remote.get(target) if body is None else remote.post(target, body)

    async def own_launcher() -> Json:
        from launcher.app import App, Options
        from launcher.config.files import Source
        from launcher.router.listening import Door

        source = Source(arguments.config, arguments.config_dir)
        app = App(Options(source, [Door("127.0.0.1", 0)], quiet=True))
        async with app.listening() as (url, key):
            return await asyncio.to_thread(call, Remote(url, key))

    if arguments.config or arguments.config_dir:
        return asyncio.run(own_launcher())
    return call(Remote(arguments.url))
