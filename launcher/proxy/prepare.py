"""Stage 5: applies a target's filters to a request, and translates it to chat completions.

llama-server gets the translated form, and another server gets the client's own dialect. Which of
the two a target is shows only once it runs, so `Prepared` offers both.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from launcher.chat.types import Json, Request
from launcher.dialects import sampling, vectors
from launcher.dialects.base import StoredItems, Translation, UntranslatableError
from launcher.errors import forbidden
from launcher.fixups import filters
from launcher.proxy import loading_state
from launcher.proxy.endpoints import Wanted
from launcher.proxy.payloads import Payload
from launcher.routing.callers import Rights
from launcher.routing.targets import Remote, Target

EMBEDDING_ROUTES = ("/v1/embeddings", "/embeddings")


class Snapshot(NamedTuple):
    """Holds a step's name, and the request's body after that step."""

    name: str
    body: Json


@dataclass(frozen=True)
class Cut:
    """Shortens a request that does not fit. A capture keeps it, so it holds none of the request."""

    apply: Callable[[Request], Request]
    notes: tuple[str, ...] = ()  # These name what is cut.


@dataclass(frozen=True)
class Prepared:
    original: Payload
    payload: Payload  # This is the untouched form, with only the filters applied.
    target: Target
    stored: StoredItems
    rights: Rights
    # These two depend on the server, so `adapt` fills them in after the lease.
    conversions: tuple[Snapshot, ...] = ()
    cut: Cut | None = None

    @property
    def translation(self) -> Translation:
        return self._translated[0]

    @property
    def adapted_request(self) -> Request:
        """Returns the translated request with its files converted, and cut to fit."""
        return self.steps(is_translated=True)[-1].body

    @property
    def only_loads(self) -> bool:
        return self.payload.endpoint.always_translated and not self.translation.request

    @property
    def streams(self) -> bool:
        if self.payload.endpoint.always_translated:  # Ollama streams by default.
            return self.translation.streams
        return (self.payload.fields or {}).get("stream") is True

    def translation_for(self, is_llama: bool) -> Translation | None:
        """Returns None if such a server gets the untouched form. Raises ApiError."""
        endpoint = self.payload.endpoint
        is_asked_for = self.target.config.wants_chat and endpoint.wanted is Wanted.ANSWER
        if endpoint.translate is None:
            fields = (self.payload.fields or {}) if is_llama else {}
            sampling.check(fields)
            if self.payload.forwarded_path in EMBEDDING_ROUTES:
                vectors.check(fields)
        elif is_llama or is_asked_for or endpoint.always_translated:
            return self.translation
        return None

    def likely_translation(self, is_llama: bool | None) -> Translation | None:
        """Refuses what the server could not take. `is_llama` is None if that is not yet known."""
        try:
            return self.translation_for(is_llama is not False)
        except UntranslatableError:
            if is_llama:
                raise
            return self.translation_for(is_llama=False)

    def steps(self, is_translated: bool) -> list[Snapshot]:
        steps = [Snapshot("", self.original.fields or {})]
        steps.append(Snapshot("filters", self.payload.fields or {}))
        if is_translated:
            steps += *self._translated[1], *self.conversions
        return [*steps, Snapshot("truncate", self.cut.apply(steps[-1].body))] if self.cut else steps

    def adapted(self, conversions: tuple[Snapshot, ...], cut: Cut | None = None) -> "Prepared":
        """Returns a copy that shares this one's translation, whose encoder may be in use."""
        copy = replace(self, conversions=conversions, cut=cut)
        vars(copy)["_translated"] = self._translated
        return copy

    @cached_property
    def _translated(self) -> tuple[Translation, list[Snapshot]]:
        endpoint = self.payload.endpoint
        assert endpoint.translate and self.payload.fields is not None
        translation = endpoint.translate(self.payload.fields, self.stored)
        steps = [Snapshot("translation", translation.request)]
        if endpoint.always_translated and translation.request:
            # Filters name OpenAI's fields, which an Ollama request has only now.
            translation = replace(translation, request=_filtered(translation.request, self.target))
            steps.append(Snapshot("filters", translation.request))
        # `keep_alive` can unload a model, so only an admin's counts.
        if translation.keep_alive is not None and (refusal := self.rights.why_not_admin):
            if translation.keep_alive == 0 and not translation.request:
                raise forbidden(refusal)
            dropped = (*translation.dropped, "keep_alive")
            translation = replace(translation, keep_alive=None, dropped=dropped)
        return translation, steps


def prepare(original: Payload, target: Target, stored: StoredItems, rights: Rights) -> Prepared:
    payload = original.naming(target.sent_as) if target.sent_as else original
    if (fields := payload.fields) is not None:
        if payload.endpoint.translate and loading_state.may_be_in(payload.original):
            fields = loading_state.removed_from(fields)
        if not payload.endpoint.always_translated:
            fields = _filtered(fields, target)
        payload = payload.with_fields(fields)
    return Prepared(original, payload, target, stored, rights)


def _filtered(body: Json, target: Target) -> Json:
    config = target.config.filters
    names = [target.name, *((target.sent_as, target.id) if isinstance(target, Remote) else ())]
    by_name = (config.set_params_by_id[name] for name in names if name in config.set_params_by_id)
    body = filters.strip_params(body, config.strip_params or config.legacy_strip_params)
    return filters.set_params(filters.set_params(body, config.set_params), next(by_name, {}))
