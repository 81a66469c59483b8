"""Defines every key of the config. docs/configuration.md describes them."""

import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field

from launcher.config import scalars
from launcher.config.fields import (
    Age,
    ApiKey,
    BareUrl,
    CommaList,
    ContextSize,
    Count,
    Duration,
    Flags,
    HeaderName,
    HostPort,
    Integer,
    Metadata,
    Number,
    Params,
    PathPattern,
    Seconds,
    Size,
    String,
    Switch,
    Url,
    Variables,
    WebOrigin,
    Whole,
)
from launcher.config.macros import DEFAULT_START_PORT
from launcher.config.routing import (
    Group,
    Matrix,
    Profiles,
    Router,
    RouterSettings,
    Routing,
    Selector,
)
from launcher.config.section import Section

BackendKind = Literal["cuda", "rocm", "metal", "sycl", "vulkan", "cpu"]
BACKEND_KINDS: tuple[BackendKind, ...] = get_args(BackendKind)  # The fastest kind comes first.
ModelKind = Literal["chat", "embedding", "rerank"]
Modality = Literal["text", "audio", "image", "video"]
COMFYUI = "comfyui_auto"
_NOT_REUSED = "a connection is closed once it has been idle for a second"
_NO_TUNNELS = "there are no Tailcat tunnels"


class Backend(Section):
    binary: String = ""
    env: Variables = []
    kind: BackendKind | None = None


class Timeouts(Section):
    inert_keys: ClassVar = {
        "keepalive": _NOT_REUSED,
        "idleConn": _NOT_REUSED,
        "tlsHandshake": "'connect' covers the handshake",
        "expectContinue": "a body is sent without asking first",
    }

    connect: Seconds = 30
    response_header: Seconds = 0


class PeerTimeouts(Timeouts):
    response_header: Seconds = 60


class FixupChoice(Section):
    """Selects the fixups. `auto`, `off` and a list of names are short forms of this."""

    auto: Switch = True
    add: list[String] = []
    skip: list[String] = []


def _fixup_choice(given: Any) -> Any:
    if isinstance(given, list):
        return {"auto": False, "add": given}
    if isinstance(given, dict):
        return given
    switch = True if given == "auto" else scalars.as_switch(given)
    if switch is None:
        raise ValueError("expected auto, off, a list of names, or {add: [...], skip: [...]}")
    return {"auto": switch}


class Filters(Section):
    strip_params: CommaList = []
    legacy_strip_params: Annotated[CommaList, Field(alias="strip_params")] = []
    set_params: Params = {}
    set_params_by_id: Annotated[dict[str, Params], Field(alias="setParamsByID")] = {}


class ServerConfig(Section):
    """Says how requests are treated, whether they go to a local model or to a peer."""

    inert_keys: ClassVar = {"disableKeepAlives": _NOT_REUSED, "tailcat": _NO_TUNNELS}

    api_key: Annotated[String, Field(pattern=r"^[ -~]*$")] = ""
    filters: Filters = Filters()
    timeouts: Timeouts = Timeouts()
    translate: Switch = False
    fixups: Annotated[
        FixupChoice,
        BeforeValidator(_fixup_choice, json_schema_input_type=FixupChoice | list[str] | str | bool),
    ] = FixupChoice()
    reasoning_replay: Literal["full", "keep-last", "none"] = "full"
    retries: Annotated[Integer, Field(ge=0, le=5)] = 0

    @cached_property
    def wants_chat(self) -> bool:
        """Tells whether even a server that is not llama-server gets chat completions."""
        asks = self.translate, self.fixups.add, self.retries, self.reasoning_replay != "full"
        return any(asks)


class CacheSwitch(Section):
    enabled: Switch | None = None


class PromptCache(CacheSwitch):
    max_size: Size = 20 << 30
    min_tokens: Whole = 1024
    timeout: Annotated[Number, Field(gt=0)] = 15
    path: String = ""


def _enabled_or_keys(given: Any) -> Any:
    return given if isinstance(given, dict) else {"enabled": given}


def _or_a_switch(section: type[Section]) -> BeforeValidator:
    return BeforeValidator(_enabled_or_keys, json_schema_input_type=section | bool | str)


class Compat(Section):
    ignore_websockets: Switch = False


class Capabilities(Section):
    inputs: Annotated[list[Modality], Field(alias="in")] = []
    outputs: Annotated[list[Modality], Field(alias="out")] = []
    tools: Switch | None = None
    reranker: Switch | None = None
    context: Whole = 0


class Model(ServerConfig):
    cmd: String = ""
    model: String = ""
    hf: String = ""
    mmproj: String = ""
    kind: ModelKind | None = None
    context: ContextSize = 0
    flags: Flags = []
    backend: String = ""
    devices: list[String] = []
    rpc: list[HostPort] = []
    env: Variables = []
    cmd_stop: String = ""
    proxy: BareUrl = ""
    check_endpoint: String = "/health"
    external_server: Switch = False

    name: String = ""
    description: String = ""
    aliases: list[String] = []
    unlisted: Switch = False
    metadata: Metadata = {}
    capabilities: Capabilities = Capabilities()

    ttl: Annotated[Number, Field(ge=-1)] = -1
    health_check_timeout: Number = 0
    unload_timeout: Seconds = 0
    hang_timeout: Seconds | None = None
    concurrency_limit: Integer = 0
    serialize: Switch = False
    prompt_cache: Annotated[CacheSwitch, _or_a_switch(CacheSwitch)] = CacheSwitch()
    pinned: Switch = False
    capacities: dict[str, Whole] = {}
    evict_cost: Annotated[Whole, Field(alias="evict_cost")] = 0

    use_model_name: String = ""
    send_loading_state: Switch | None = None
    compat: Compat = Compat()

    def other_names(self, own_id: str) -> list[str]:
        variants = (name for name in self.filters.set_params_by_id if name != own_id)
        return list(dict.fromkeys([*self.aliases, *variants]))


class PeerConfig(ServerConfig):
    proxy: Annotated[Url, Field(min_length=1)]
    models: list[String] = []
    timeouts: PeerTimeouts = PeerTimeouts()
    discover: Switch = False
    check_endpoint: String = "/health"
    check_interval: Seconds = 10


class OnStartup(Section):
    preload: list[String] = []
    profile: String = ""


class Hooks(Section):
    on_startup: Annotated[OnStartup, Field(alias="on_startup")] = OnStartup()


class Upstream(Section):
    ignore_paths: list[PathPattern] = []


class StoreConfig(Section):
    path: Annotated[String, Field(min_length=1)]

    @property
    def file(self) -> Path:
        """Resolves the path from the working directory, as llama-swap does."""
        return Path(os.path.expanduser(self.path)).absolute()  # noqa: PTH111


class HistoryConfig(Section):
    enabled: Switch = True
    max_age: Age = 30 * 86400
    max_size: Annotated[Size, Field(ge=1 << 20)] = 1 << 30
    bodies: Switch = False


class Performance(Section):
    disabled: Switch = False
    every: Duration = 5


class UiActivity(Section):
    session_id: Annotated[list[String], Field(alias="session_id")] = [
        "X-Session-ID",
        "X-Litellm-Session-Id",
    ]


class Ui(Section):
    activity: UiActivity = UiActivity()


class Cors(Section):
    allowed_origins: list[WebOrigin] = []
    allow_credentials: Switch = False
    allowed_methods: list[HeaderName] = []
    allowed_headers: list[HeaderName] = []
    exposed_headers: list[HeaderName] = []
    max_age: Whole = 86400

    @property
    def allows_any_origin(self) -> bool:
        return not self.allowed_origins or "*" in self.allowed_origins


class Security(Section):
    cors: Cors = Cors()
    allowed_hosts: list[String] = []


class KeyConfig(Section):
    key: ApiKey = ""
    key_file: String = ""
    name: String = ""
    admin: Switch = False
    models: list[String] | None = None
    concurrency_limit: Whole = 0


def _plain_key_is_admin(given: Any) -> Any:
    if isinstance(given, dict):
        return given
    return {"key": "" if given is None else given, "admin": True}


class Settings(Section):
    inert_keys: ClassVar = {"logRequests": "every request is logged", "tailcat": _NO_TUNNELS}

    models: dict[str, Model] = {}
    model_dirs: list[Annotated[String, Field(min_length=1)]] = []
    macros: dict[str, Any] = {}
    backend: String = "auto"
    backends: dict[str, Backend] = {}
    peers: dict[str, PeerConfig] = {}

    groups: dict[str, Group] = {}
    matrix: Matrix | None = None
    routing: Routing = Routing()
    profiles: Profiles = {}
    selectors: dict[str, Selector] = {}
    hooks: Hooks = Hooks()
    default_model: String = ""

    start_port: Annotated[Integer, Field(ge=1, le=65535)] = DEFAULT_START_PORT
    health_check_timeout: Number = 120
    unload_timeout: Seconds = 10
    hang_timeout: Seconds = 30
    client_timeout: Annotated[Number, Field(ge=1)] = 120
    global_ttl: Annotated[Seconds, Field(alias="globalTTL")] = 0
    keep_alive_after: Seconds = 240
    max_wait: Seconds = 60
    linger: Seconds = 1
    prompt_cache: Annotated[PromptCache, _or_a_switch(PromptCache)] = PromptCache()
    max_queue: Count = 1024
    global_concurrency_limit: Whole = 0
    send_loading_state: Switch = False
    upstream: Upstream = Upstream()

    api_keys: list[
        Annotated[
            KeyConfig,
            BeforeValidator(_plain_key_is_admin, json_schema_input_type=KeyConfig | str | int),
        ]
    ] = []
    api_keys_file: String = ""
    security: Security = Security()
    include_aliases_in_list: Switch = False

    log_level: String = "info"
    log_time_format: String = ""
    log_to_stdout: Literal["proxy", "upstream", "both", "none"] = "proxy"
    store: StoreConfig | None = None
    history: Annotated[HistoryConfig, _or_a_switch(HistoryConfig)] = HistoryConfig()
    metrics_max_in_memory: Integer = 1000
    capture_buffer: Annotated[Number, Field(ge=-(1 << 30), le=1 << 30)] = 5
    performance: Performance = Performance()
    ui: Ui = Ui()

    def with_models(self, models: dict[str, Model]) -> "Settings":
        copy = self.model_copy(update={"models": models})
        vars(copy).pop("owners", None)  # A copy takes the cached value along.
        return copy

    @cached_property
    def router(self) -> Router:
        """Returns the router's settings from `routing`, or from the older `groups` or `matrix`."""
        if not (self.groups or self.matrix):
            return self.routing.router
        settings = RouterSettings.model_construct(groups=self.groups, matrix=self.matrix)
        return Router.model_construct(use="matrix" if self.matrix else "group", settings=settings)

    @property
    def router_key(self) -> tuple[str, ...]:
        """Returns the path of the mapping that holds `groups` or `matrix`."""
        return () if self.groups or self.matrix else ("routing", "router", "settings")

    @cached_property
    def owners(self) -> dict[str, str]:
        """Maps each model id and alias to its model's id."""
        models = self.models.items()
        aliases = {name: owner for owner, model in models for name in model.other_names(owner)}
        return aliases | {model_id: model_id for model_id in self.models}
