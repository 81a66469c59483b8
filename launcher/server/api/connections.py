"""Serves the settings that `connect` prints. They never hold a key, only a place for one."""

import re
import shlex

from aiohttp import web

from launcher.clients import AGENTS, CLIENTS, candidates
from launcher.clients.target import ASSUMED_CONTEXT, ClientTarget
from launcher.errors import ApiError, bad_field
from launcher.proxy.app_keys import CALLER
from launcher.proxy.responses import json_response, sub_path
from launcher.server.api import listing

KEY_PLACEHOLDER = "YOUR_API_KEY"


async def settings(request: web.Request) -> web.Response:
    client = request.query.get("client") or next(iter(CLIENTS))
    if client not in CLIENTS:
        raise bad_field("client", f"expected one of {', '.join(CLIENTS)}")
    own_url = f"{request.scheme}://{request.host}{sub_path(request)}"
    url = request.query.get("url", own_url).rstrip("/")
    if not re.fullmatch(r"https?://[!-~]{1,2000}", url):
        raise bad_field("url", "expected the launcher's address")
    chatting = [it for it in map(candidates.as_candidate, listing.listed(request)) if it.chats]
    choices = {"clients": [*CLIENTS], "models": [it.name for it in chatting], "client": client}
    if not chatting:
        return json_response(choices | {"model": None})
    name = request.query.get("model") or candidates.best_for(client, chatting).name
    if not (chosen := next((it for it in chatting if it.name == name), None)):
        raise ApiError(404, "not_found", f"{name[:200]} is not among the listed chat models")

    key = KEY_PLACEHOLDER if request[CALLER].rights.keyring.is_required else "none"
    made = CLIENTS[client](ClientTarget(url, key, candidates.offered(chosen, chatting)))
    unknown = f"{name}'s context is not known until it has run, so {ASSUMED_CONTEXT} is assumed"
    launch = ["llama-launcher", "launch", client, name, "-url", url]
    return json_response(
        choices
        | {
            "model": name,
            "files": made.files,
            "script": made.script(),
            "launch": shlex.join(launch) if client in AGENTS else None,
            "warning": candidates.why_cramped(client, chosen) if chosen.context else unknown,
        }
    )
