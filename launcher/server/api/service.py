"""Serves the health check, the version and the redirects to the dashboard."""

from aiohttp import web

from launcher import __version__
from launcher.proxy.responses import json_response, redirect, sub_path


async def health(request: web.Request) -> web.Response:
    return web.Response(text="OK", headers={"Server": "llama-launcher"})


async def version(request: web.Request) -> web.Response:
    return json_response({"version": __version__, "commit": "unknown", "build_date": "unknown"})


async def home(request: web.Request) -> web.Response:
    return redirect(f"{sub_path(request)}/ui")


async def models_page(request: web.Request) -> web.Response:
    return redirect(f"{sub_path(request)}/ui/models")
