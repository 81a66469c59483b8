"""Stage 2: parses a request's body and query. What is not changed keeps the client's own bytes."""

from dataclasses import dataclass, replace
from urllib.parse import quote_plus, unquote_plus

from aiohttp import web

from launcher.chat import codec, nesting
from launcher.chat.types import Json
from launcher.errors import ApiError
from launcher.proxy import multipart
from launcher.proxy.app_keys import BODY
from launcher.proxy.endpoints import ENDPOINTS, Endpoint

MOST_VALUES = 2_000_000  # Each takes tens of times its text's size once it is parsed.
_LONGEST_NAME = 8192  # Unescaping a name takes a hundred times its size.
_FORM = "application/x-www-form-urlencoded"


@dataclass(frozen=True)
class Payload:
    path: str
    model: object
    query: str  # It is still escaped.
    content_type: str
    original: bytes
    original_fields: Json | None = None  # This and `fields` are None unless the body is JSON.
    fields: Json | None = None

    @property
    def endpoint(self) -> Endpoint:
        return ENDPOINTS[self.path]

    @property
    def forwarded_path(self) -> str:
        return self.endpoint.forwarded_as or self.path

    @property
    def data(self) -> bytes:
        if self.fields is None or self.original_fields is None:
            return self.original
        return codec.patch(self.original, self.original_fields, self.fields)

    def references(self) -> list[str]:
        """Names the stored items that the request refers to."""
        return self.endpoint.references(self.fields or {})

    def with_fields(self, fields: Json) -> "Payload":
        return self if fields is self.fields else replace(self, fields=fields)

    def naming(self, model: str) -> "Payload":
        """Returns the same request for another model."""
        renamed = replace(self, model=model, query=_renamed(self.query, model))
        if self.fields is not None:
            is_right = self.fields.get("model") == model
            return renamed if is_right else renamed.with_fields(self.fields | {"model": model})
        if self.content_type.lower().startswith(_FORM):
            form = _renamed(self.original.decode("latin-1"), model)
            return replace(renamed, original=form.encode("latin-1"))
        if place := multipart.find_field(self.original, self.content_type, "model"):
            data = self.original[: place.start] + model.encode() + self.original[place.stop :]
            return replace(renamed, original=data)
        return renamed


def parse(request: web.Request) -> Payload:
    path, raw, query = request.path, request[BODY], request.rel_url.raw_query_string
    content_type = request.headers.get("Content-Type", "")
    kind = content_type.partition(";")[0].lower()
    in_query = request.query.get("model") if query else None
    model: object = None
    is_json = ENDPOINTS[path].translate or is_meant_as_json(request)
    if not is_json and kind.startswith("multipart/"):
        place = multipart.find_field(raw, content_type, "model")
        model = raw[place].decode(errors="replace") if place else None
    elif not is_json and kind.startswith(_FORM) and b"=" in raw:
        model = _named_in(raw)
    elif is_json or (raw and not in_query):
        return parse_json(path, raw, query, in_query)
    return Payload(path, model or in_query, query, content_type, raw)


def parse_json(path: str, raw: bytes, query: str = "", model: str | None = None) -> Payload:
    fields = json_object(raw)
    return Payload(
        path, fields.get("model") or model, query, "application/json", raw, fields, fields
    )


def is_meant_as_json(request: web.Request) -> bool:
    """Looks at the body as well as its Content-Type, since `curl -d` calls JSON a form."""
    raw, kind = request[BODY], request.headers.get("Content-Type", "").partition(";")[0]
    return raw[:64].lstrip().startswith(b"{") or (bool(raw) and "json" in kind.lower())


def json_object(raw: bytes) -> Json:
    """Parses a body that must be a JSON object, within the limits on its size and depth."""
    if len(raw) > MOST_VALUES and sum(map(raw.count, b",[{")) > MOST_VALUES:
        message = f"the body has over {MOST_VALUES:,} commas, lists and objects"
        raise ApiError(413, "request_too_large", message)
    try:
        body = codec.loads(raw)
    except ValueError as error:
        raise ApiError(400, "bad_request", f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise ApiError(400, "bad_request", "the body must be a JSON object")
    if nesting.is_too_deep(body, codec.DEEPEST):
        raise ApiError(400, "bad_request", f"the body is nested over {codec.DEEPEST} levels deep")
    return body


def _named_in(form: bytes) -> str:
    multipart.check_parts(form.count(b"&") + 1)
    pair = next((it for it in reversed(form.split(b"&")) if it.startswith(b"model=")), b"")
    return unquote_plus(pair[:_LONGEST_NAME].decode(errors="replace").removeprefix("model="))


def _renamed(pairs: str, model: str) -> str:
    named = f"model={quote_plus(model)}"
    return "&".join(named if pair.startswith("model=") else pair for pair in pairs.split("&"))
