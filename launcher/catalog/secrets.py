"""Finds the keys and tokens in a command and its environment, so that they can be masked."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from launcher.catalog.keys import Keyring
from launcher.llama import arguments
from launcher.process.command import Command, script_text

_SHORTEST = 6  # Without a minimum, USE_KEY=1 would mask every 1 in the log.
_SECRET_ENDING = re.compile(r"(^|_)(KEY|PASS|AUTH|CREDENTIAL|PAT)(_?\d+)?$", re.IGNORECASE)
_SECRET_WORD = re.compile(r"API_?KEY|TOKEN(?!S|IZ)|SECRET|PASSWORD|PASSWD", re.IGNORECASE)
_LOCATION_ENDINGS = ("FILE", "PATH", "DIR", "URL")
_PLACEHOLDERS = ("ollama", "disabled", "enabled", "required", "not-needed")
_WELL_KNOWN = re.compile(r"\b(?:hf_|sk-|ghp_|github_pat_)[\w-]{20,}")
_IN_TEXT = re.compile(r"""(?:\bbearer |api[-_]?key: ?)([^\s"']+)|://[^\s/:@]+:([^\s/@]+)@""", re.I)
_URL_PASSWORD = re.compile(r"(?:\w+://)?+[^:@]*:(.+)@")


def in_variables(variables: Iterable[tuple[str, str]]) -> Iterator[str]:
    for name, value in variables:
        yield from _WELL_KNOWN.findall(value)
        if name.lower().endswith("_proxy"):
            yield from in_url(value)
        if _names_a_secret(name) and value.lower() not in _PLACEHOLDERS:
            yield from (it for it in (value, *value.split(",")) if len(it) >= _SHORTEST)


def in_url(url: str) -> tuple[str, ...]:
    """Returns the password as written and as sent, even from a URL that cannot be parsed."""
    found = _URL_PASSWORD.match(url)
    return (found[1], unquote(found[1])) if found else ()


def variables_to_withhold(keyring: Keyring, command: Command) -> tuple[str, ...]:
    """Names the inherited variables that hold a launcher key which the command does not ask for."""
    keys = {key.secret for key in keyring.keys}
    names = (
        [name for name, value in os.environ.items() if keys & {*value.split(",")}] if keys else []
    )
    if not (names and command.argv):
        return ()
    text = " ".join((*command.argv, *command.stop_argv, script_text(command.argv[0])))
    return tuple(name for name in names if not re.search(rf"\b{re.escape(name)}\b", text))


def _names_a_secret(name: str) -> bool:
    is_location = name.upper().endswith(_LOCATION_ENDINGS)
    return bool(_SECRET_ENDING.search(name) or (_SECRET_WORD.search(name) and not is_location))


def in_command(command: Command) -> Iterator[str]:
    for argv in (command.argv, command.stop_argv):
        yield from arguments.secrets(argv)
        # Arguments may set variables too, as after `docker run -e`.
        words = (*command.env, *argv, *arguments.words(argv))
        assignments = (word.partition("=") for word in words if not word.startswith("-"))
        yield from in_variables((name, value) for name, _, value in assignments)
        yield from _WELL_KNOWN.findall(" ".join(argv))
        for found in _IN_TEXT.findall(" ".join((*command.env, *argv))):
            yield from (it for it in found if len(it) >= _SHORTEST)
    yield from arguments.keys_in_files(command.argv, command.environment())
