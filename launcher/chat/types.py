"""Names the parts of a conversation.

They are plain dicts, not TypedDicts: the launcher's job is requests that break the schema, and
fields that it has never heard of must survive.
"""

from typing import Any

Json = dict[str, Any]
Request = Json
Message = Json
Part = Json
ToolCall = Json
Content = str | list[Part] | None
