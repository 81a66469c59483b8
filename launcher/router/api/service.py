"""The routes that say only that the launcher is there."""

import re

from aiohttp import web

from launcher import __version__
from launcher.router.parts import Parts
from launcher.router.responses import json_response, redirect


async def health(parts: Parts, request: web.Request) -> web.Response:
    return web.Response(text="OK", headers={"Server": "llama-launcher"})


async def version(parts: Parts, request: web.Request) -> web.Response:
    return json_response({"version": __version__, "commit": "unknown", "build_date": "unknown"})


async def home(parts: Parts, request: web.Request) -> web.Response:
    return redirect(f"{_prefix(request)}/ui")


async def models_page(parts: Parts, request: web.Request) -> web.Response:
    return redirect(f"{_prefix(request)}/ui/models")


def _prefix(request: web.Request) -> str:
    """The sub-path of a reverse proxy, if it tells of one."""
    prefix = request.headers.get("X-Forwarded-Prefix", "").rstrip("/")
    return prefix if re.fullmatch(r"(/[\w.~-]+)*", prefix, re.ASCII) else ""
