"""What a request may refer to from earlier ones: responses, reasoning and converted files."""

import asyncio
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from launcher.chat import turns
from launcher.chat.types import Message, Request, ToolCall
from launcher.config.schema import Settings
from launcher.dialects.base import StoredItems
from launcher.fixups import base, registry
from launcher.fixups.reasoning import has_random_id, recall_key, unexplained_calls
from launcher.inputs.converter import Converter
from launcher.inputs.results import Conversion, Task
from launcher.storage.database import Limits
from launcher.storage.list_store import Client, ListStore
from launcher.system import paths

RESPONSES_IN_MEMORY = 64 << 20
REASONING_IN_MEMORY = 32 << 20


class Stores:
    def __init__(self) -> None:
        folder = paths.history_dir()
        self.responses = ListStore(folder / "responses.sqlite", RESPONSES_IN_MEMORY)
        self.reasoning = ListStore(folder / "reasoning.sqlite", REASONING_IN_MEMORY)
        self.files = Converter()
        self.keys_are_checked = False

    def configure(self, settings: Settings, is_service: bool) -> None:
        history = settings.history
        age, uses_files = history.max_age, history.enabled and is_service
        self.responses.configure(Limits(history.max_size // 4, age), uses_files)
        self.reasoning.configure(Limits(history.max_size // 16, age), uses_files)

    async def close(self) -> None:
        await asyncio.gather(self.responses.close(), self.reasoning.close())


@dataclass(frozen=True)
class CallerStore:
    """Gives one request its API key's own part of the stores."""

    stores: Stores
    owner: bytes = field(repr=False)
    # This is the reasoning that was fetched for the request. A copy starts without it.
    _recalled: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    async def fetch(self, names: list[str]) -> StoredItems:
        return await self.stores.responses.fetch(self._client, names)

    async def keep(self, items: StoredItems) -> None:
        await self.stores.responses.put(self._client, items)

    async def delete(self, name: str, calls: Sequence[ToolCall]) -> None:
        """Drops a response, and the reasoning behind its calls. Raises NotDeletedError."""
        await self.stores.reasoning.delete(self._client, [*map(recall_key, calls)])
        await self.stores.responses.delete(self._client, [name])

    async def convert(self, task: Task, data: str) -> Conversion:
        return await self.stores.files.convert(self.owner, task, data)

    async def fetch_reasoning(self, request: Request, fixups: Set[str]) -> None:
        """Fetches what `recall` will be asked for, since a fixup may do no I/O."""
        calls = unexplained_calls(request) if registry.RECALL in fixups else []
        if not all(map(has_random_id, calls)):
            # Such a call is known by its name and arguments, as the first phase leaves them.
            formed = base.repair(request, registry.chain(fixups)[:1], base.ModelTraits())
            calls = unexplained_calls(formed.request)
        names = [*map(recall_key, calls)]
        found = await self.stores.reasoning.fetch(self._client, names, is_needed=False)
        self._recalled.update((name, thought) for name, (thought,) in found.items())

    def recall(self, call: ToolCall) -> str | None:
        """Returns the reasoning that led to a call."""
        return self._recalled.get(recall_key(call)) if self._recalled else None

    async def remember(self, reply: Message, may_write: bool) -> None:
        # Only the first call recalls it, or a client that splits the turn would get it twice.
        if (thought := turns.reasoning(reply)) and (calls := turns.calls(reply)):
            lists = {recall_key(calls[0]): [thought]}
            await self.stores.reasoning.put(self._client, lists, may_write)

    @property
    def _client(self) -> Client:
        return Client(self.owner, is_guest=not self.stores.keys_are_checked)
