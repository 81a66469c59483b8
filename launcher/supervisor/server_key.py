"""Finds the API key of a model's server, or gives the server one.

llama-server answers any local user and any web page unless it has a key. So a command whose port
the launcher picks gets a fresh key in its environment, which also reaches through a wrapper script.
"""

import secrets
from dataclasses import dataclass, field, replace

import aiohttp

from launcher.catalog.entries import Entry
from launcher.llama import arguments
from launcher.llama.client import LlamaClient
from launcher.process.command import Command, script_text
from launcher.system.logs import LAUNCH_KEY_PREFIX

VARIABLE = "LLAMA_API_KEY"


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
    if own or entry.port is None:
        secret = configured or own
        return command, ServerKey(secret, guards_the_model=not configured) if secret else None
    secret = configured or LAUNCH_KEY_PREFIX + secrets.token_hex(24)
    script_adds_a_key = not configured and "--api-key" in script_text(command.argv[0])
    command = replace(command, env=(*command.env, f"{VARIABLE}={secret}"))
    return command, ServerKey(secret, guards_the_model=script_adds_a_key)


async def is_ignored(client: LlamaClient) -> bool:
    """Tells whether the key was made for this launch, and makes no difference to its server."""
    if not (client.api_key or "").startswith(LAUNCH_KEY_PREFIX):
        return False
    try:
        async with replace(client, api_key=None).request("GET", "/props") as without_key:
            if without_key.status != 401:
                return True
        async with client.request("GET", "/props") as with_key:
            return with_key.status == 401
    except (aiohttp.ClientError, TimeoutError):  # It may be a llama-server that is not up yet.
        return False
