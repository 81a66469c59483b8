"""The routes that say only that the launcher is there."""

from aiohttp import web

from launcher import __version__
from launcher.router.parts import Parts
from launcher.router.responses import json_response, redirect, text_response

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">'
    '<path d="M8 1l5 9h-3v5H6v-5H3z" fill="#d9772b"/></svg>'
)


async def health(parts: Parts, request: web.Request) -> web.Response:
    return web.Response(text="OK", headers={"Server": "llama-launcher"})


async def version(parts: Parts, request: web.Request) -> web.Response:
    return json_response({"version": __version__, "commit": "unknown", "build_date": "unknown"})


async def home(parts: Parts, request: web.Request) -> web.Response:
    return redirect("/ui")


async def models_page(parts: Parts, request: web.Request) -> web.Response:
    return redirect("/ui/models")


async def icon(parts: Parts, request: web.Request) -> web.Response:
    return text_response(_ICON, kind="image/svg+xml")
