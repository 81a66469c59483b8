"""What a request may refer to from earlier ones: responses, reasoning and converted files."""

from dataclasses import dataclass, field

from launcher.chat import turns
from launcher.chat.types import Message, ToolCall
from launcher.dialects.base import StoredItems
from launcher.fixups.reasoning import recall_key
from launcher.inputs.converter import Converter
from launcher.inputs.results import Conversion, Task
from launcher.storage.per_key_store import PerKeyStore

RESPONSES_BYTES = 64 << 20
REASONING_BYTES = 32 << 20


class Stores:
    def __init__(self) -> None:
        self.responses = PerKeyStore(RESPONSES_BYTES)
        self.reasoning = PerKeyStore(REASONING_BYTES)
        self.files = Converter()


@dataclass(frozen=True)
class CallerStore:
    """Gives one API key its own part of the stores."""

    stores: Stores
    owner: bytes = field(repr=False)

    def fetch(self, names: list[str]) -> StoredItems:
        return self.stores.responses.fetch(self.owner, names)

    def keep(self, items: StoredItems) -> None:
        self.stores.responses.put(self.owner, items)

    async def convert(self, task: Task, data: str) -> Conversion:
        return await self.stores.files.convert(self.owner, task, data)

    def recall(self, call: ToolCall) -> str | None:
        """Returns the reasoning that led to a call."""
        reasoning = self.stores.reasoning
        return None if reasoning.is_empty else reasoning.get(self.owner, recall_key(call))

    def remember(self, reply: Message) -> None:
        # Only the first call recalls it, or a client that splits the turn would get it twice.
        if (thought := turns.reasoning(reply)) and (calls := turns.calls(reply)):
            self.stores.reasoning.put(self.owner, {recall_key(calls[0]): thought})
