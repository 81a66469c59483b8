"""`run` asks a model one question, or chats with it in the terminal."""

import json
import sys
from argparse import Namespace
from typing import Any, TextIO

from launcher.cli import tables
from launcher.cli.remote import LauncherClient
from launcher.errors import LauncherError

_CHAT = "/v1/chat/completions"
_DIM, _PLAIN = "\x1b[2m", "\x1b[0m"
Message = dict[str, Any]


def run(arguments: Namespace) -> int:
    remote, model = LauncherClient(arguments.url), arguments.model
    remote.wait_until_up()
    _require_chat(remote, model)
    if sys.stdin.isatty() and not arguments.prompt:
        _chat(remote, model)
        return 0
    piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode(errors="replace")
    prompt = "\n\n".join(filter(None, (arguments.prompt, piped)))
    if not prompt.strip():
        raise LauncherError("there is nothing to ask; give a PROMPT, or pipe one in")
    messages = [{"role": "user", "content": prompt}]
    if arguments.json:
        body = json.dumps({"model": model, "messages": messages}).encode()
        print(json.dumps(remote.ask(_CHAT, body), indent=2))
    else:
        _ask(remote, model, messages)
    return 0


def _require_chat(remote: LauncherClient, model: str) -> None:
    for item in remote.ask("/v1/models")["data"]:
        names = item["id"], *item["meta"]["llamaswap"].get("aliases", ())
        if model in names and (kind := item["meta"].get("kind", "chat")) != "chat":
            raise LauncherError(f"{model} cannot chat; its kind is {kind}")


def _chat(remote: LauncherClient, model: str) -> None:
    import readline  # noqa: F401  Importing it gives input() its editing keys.

    print("/clear forgets the conversation. /bye or Ctrl-D ends it. Ctrl-C stops a reply.")
    messages: list[Message] = []
    while True:
        try:
            line = input(">>> ")
            if line.strip() == "/bye":
                return
            if line.strip() == "/clear":
                messages = []
            elif line.strip():
                asked = [*messages, {"role": "user", "content": line}]
                messages = [*asked, _ask(remote, model, asked)]
        except EOFError:
            print()
            return
        except KeyboardInterrupt:
            print(_PLAIN)
        except LauncherError as error:
            print(f"{_PLAIN}error: {error}", file=sys.stderr)


def _ask(remote: LauncherClient, model: str, messages: list[Message]) -> Message:
    """Prints the reply as it comes. The model's thought goes to a terminal, but not into a pipe."""
    reply, finish = {"content": "", "reasoning_content": ""}, None
    body = json.dumps({"model": model, "messages": messages, "stream": True}).encode()
    with remote.open(_CHAT, body) as lines:
        for chunk in (json.loads(it[5:]) for it in lines if it.startswith(b"data: {")):
            if "error" in chunk:
                raise LauncherError(chunk["error"]["message"])
            for choice in chunk.get("choices", ()):
                delta, finish = choice.get("delta", {}), choice.get("finish_reason") or finish
                thought, text = delta.get("reasoning_content") or "", delta.get("content") or ""
                if thought and sys.stderr.isatty():
                    print(
                        _DIM,
                        tables.printable(thought),
                        _PLAIN,
                        sep="",
                        end="",
                        file=sys.stderr,
                        flush=True,
                    )
                if (
                    text
                    and reply["reasoning_content"]
                    and not reply["content"]
                    and sys.stderr.isatty()
                ):
                    print("\n", file=sys.stderr)
                _write(text, sys.stdout)
                reply["reasoning_content"] += thought
                reply["content"] += text
    print()
    if finish is None:
        raise LauncherError("the reply broke off")
    if finish == "length":
        print("warning: the reply was cut off at the end of the context", file=sys.stderr)
    return {"role": "assistant", **{key: it for key, it in reply.items() if it or key == "content"}}


def _write(text: str, out: TextIO) -> None:
    print(tables.printable(text) if out.isatty() else text, end="", file=out, flush=True)
