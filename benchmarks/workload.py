"""A seeded day of requests from coding agents, for three models that cannot be loaded together.

Sizes are in bytes, which a scripted model reads as tokens. They are about a fifth of a real
agent's token counts, to keep a run short.
"""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tests.support.conversations import answer, call, result, system, user

MODELS = ("plain", "window", "hybrid")
SESSIONS, USER_TURNS = 6, 4
TOOLS = ("read", "edit", "search", "shell")
COMPACT_AT = 7000  # An agent sums up a history that is longer than this.
_WORDS = "the a file test value line call fails returns in of and with list name path error"
Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    model: str
    purpose: str
    messages: list[Json]
    tools: list[Json]

    def body(self) -> Json:
        tools = {"tools": self.tools} if self.tools else {}
        return {"model": self.model, "messages": self.messages, **tools}


class Day:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._tools = [self._tool(name) for name in TOOLS]
        self._rules, self._sub_agent_rules, self._title_rules = map(self._text, (1800, 800, 150))

    def requests(self) -> Iterator[Request]:
        """Sessions take turns of a few requests, so one may lose its model within a tool loop."""
        sessions = [self._session(MODELS[number % len(MODELS)]) for number in range(SESSIONS)]
        while sessions:
            session, count = self._random.choice(sessions), self._random.randint(2, 6)
            yield from (burst := list(islice(session, count)))
            if len(burst) < count:
                sessions.remove(session)

    def _session(self, model: str) -> Iterator[Request]:
        messages = [system(self._rules)]
        for turn in range(USER_TURNS):
            purpose = "user turn" if turn else "new session"
            if len(json.dumps(messages[1:])) > COMPACT_AT:
                summing_up = [*messages, user(self._text(200))]
                yield Request(model, "compaction", summing_up, self._tools)
                messages = [messages[0], user(self._text(700)), answer("Understood.")]
                purpose = "after compaction"
            messages.append(question := user(self._about(150)))
            if not turn:
                yield Request(MODELS[0], "title", [system(self._title_rules), question], [])
            yield from self._tool_loop(model, purpose, messages, may_delegate=True)
            if self._random.random() < 0.15:
                yield Request(model, "regenerated reply", [*messages], self._tools)
            messages.append(answer(self._about(150), reasoning_content=self._about(100)))

    def _tool_loop(
        self, model: str, purpose: str, messages: list[Json], may_delegate: bool
    ) -> Iterator[Request]:
        """Adds each step to `messages`."""
        tools = self._tools if may_delegate else self._tools[::2]
        yield Request(model, purpose, [*messages], tools)
        for _ in range(self._random.randint(1, 5)):
            purpose = "tool step"
            if may_delegate and self._random.random() < 0.1:
                yield from self._sub_agent(self._random.choice((model, MODELS[0])))
                purpose = "after a sub-agent"
            name = self._random.choice(tools)["function"]["name"]
            used = call(f"call{self._random.randrange(10**5):05}", self._text(20), name)
            messages.append(answer("", reasoning_content=self._about(100), tool_calls=[used]))
            messages.append(result(used["id"], self._about(300)))
            yield Request(model, purpose, [*messages], tools)

    def _sub_agent(self, model: str) -> Iterator[Request]:
        messages = [system(self._sub_agent_rules), user(self._about(250))]
        return self._tool_loop(model, "new sub-agent", messages, may_delegate=False)

    def _tool(self, name: str) -> Json:
        path = {"type": "string", "description": self._text(40)}
        schema = {"type": "object", "properties": {"path": path}, "required": ["path"]}
        function = {"name": name, "description": self._text(120), "parameters": schema}
        return {"type": "function", "function": function}

    def _about(self, median: int) -> str:
        """Most texts are short, and a few are several times as long."""
        return self._text(round(median * min(self._random.lognormvariate(0, 0.7), 5)))

    def _text(self, size: int) -> str:
        return " ".join(self._random.choices(_WORDS.split(), k=size))[:size].strip()
