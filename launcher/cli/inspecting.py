"""Asks the running launcher about one model, or with -config starts a private one to ask."""

import asyncio
from argparse import Namespace
from urllib.parse import quote

from launcher.chat.types import Json
from launcher.cli.remote import LauncherClient


def ask(arguments: Namespace, route: str, body: bytes | None = None, query: str = "") -> Json:
    """Requests `route` followed by the model's name, and returns the reply."""
    target = f"{route}/{quote(arguments.model, safe='')}{query}"

    async def own_launcher() -> Json:
        from launcher.app import serve_privately
        from launcher.config.files import Source

        source = Source(arguments.config, arguments.config_dir)
        async with serve_privately(source) as (url, key):
            return await asyncio.to_thread(LauncherClient(url, key).ask, target, body)

    if arguments.config or arguments.config_dir:
        return asyncio.run(own_launcher())
    return LauncherClient(arguments.url).ask(target, body)
