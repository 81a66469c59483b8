"""Describes the tools that a reply may call."""

from dataclasses import dataclass, field

from launcher.chat import codec
from launcher.chat.events import Call
from launcher.chat.types import Json
from launcher.fixups.replies.markup import CallMarkup
from launcher.fixups.replies.values import ArgumentCaster
from launcher.fixups.schemas import walk


@dataclass(frozen=True)
class OfferedTools:
    functions: dict[str, Json]
    takes_any_name: bool = False  # This suits text that the server took for a call.
    markup: CallMarkup | None = None  # The model's own template writes a call in this way.
    _casters: dict[str, ArgumentCaster] = field(default_factory=dict, compare=False, repr=False)

    def has(self, name: object) -> bool:
        return (
            bool(name) and isinstance(name, str) and (self.takes_any_name or name in self.functions)
        )

    def parameters(self, name: str) -> Json:
        return walk.properties(self._schema(name))

    def fits(self, name: str, arguments: Json) -> bool:
        """Checks that these are the names of that tool's parameters."""
        required, known = self._schema(name).get("required"), self.parameters(name)
        has_required = not isinstance(required, list) or all(
            str(it) in arguments for it in required
        )
        return has_required and (not known or arguments.keys() <= known.keys())

    def call(self, name: str, arguments: Json) -> Call:
        return Call(name, codec.dumps_text(self.cast(name, arguments)))

    def cast(self, name: str, arguments: Json) -> Json:
        if name not in self._casters:
            self._casters[name] = ArgumentCaster(self.functions.get(name, {}))
        return self._casters[name].cast(arguments)

    def _schema(self, name: str) -> Json:
        schema = self.functions.get(name, {}).get("parameters")
        return schema if isinstance(schema, dict) else {}
