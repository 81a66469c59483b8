"""Finds the API key of a model's server, or gives the server one.

llama-server answers any local user and any web page unless it has a key. So a command whose port
the launcher picks gets a fresh key in its environment, which also reaches through a wrapper script.
"""

import logging
import secrets
from dataclasses import dataclass, field, replace

import aiohttp

from launcher.catalog.entries import Entry
from launcher.llama import arguments
from launcher.llama.client import LlamaClient
from launcher.process.command import Command
from launcher.supervisor.warmup import LlamaServer
from launcher.system.logs import LAUNCH_KEY_PREFIX

VARIABLE = "LLAMA_API_KEY"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerKey:
    secret: str = field(repr=False)
    # The owner's command locks its server, so a launcher without keys must not unlock it for all.
    guards_the_model: bool = False


def provide(entry: Entry, command: Command) -> tuple[Command, ServerKey | None]:
    """Returns the command to run, and the key that its server may ask for."""
    blanked = (f"{name}=" for name in entry.withheld_variables)
    command = replace(command, env=(*blanked, *command.env))
    environment = command.environment()
    if entry.spec.external_server:  # It has inherited nothing from us.
        environment = dict(variable.split("=", 1) for variable in command.env)
    own, configured = arguments.api_key(command.argv, environment), entry.spec.api_key
    if secret := configured or own:
        key = ServerKey(secret, guards_the_model=not (configured and entry.spec.external_server))
    elif entry.port is not None:
        key = ServerKey(LAUNCH_KEY_PREFIX + secrets.token_hex(24))
    else:
        return command, None
    if not own and entry.port is not None:
        command = replace(command, env=(*command.env, f"{VARIABLE}={key.secret}"))
    return command, key


async def confirm(
    model: str, key: ServerKey | None, client: LlamaClient, llama: LlamaServer | None
) -> ServerKey | None:
    """Checks a fresh key against the running server, since a script may add or remove keys."""
    if key is None or not key.secret.startswith(LAUNCH_KEY_PREFIX):
        return key
    if llama is None:
        return key if await _is_needed(client) else None
    if process := llama.loaded.process:
        others = {name: it for name, it in process.environment.items() if it != key.secret}
        if arguments.api_key(process.argv, others) or "--api-key-file" in process.argv:
            return replace(key, guards_the_model=True)
    if not (process and VARIABLE in process.environment) and not await _is_needed(client):
        log.warning("%s: anyone can use its port, as its command drops %s", model, VARIABLE)
    return key


async def _is_needed(client: LlamaClient) -> bool:
    try:
        async with replace(client, api_key=None).request("GET", "/props") as without_key:
            if without_key.status != 401:
                return False
        async with client.request("GET", "/props") as with_key:
            return with_key.status != 401
    except (aiohttp.ClientError, TimeoutError):  # It may be a llama-server that is not up yet.
        return True
