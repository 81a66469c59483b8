"""Points Claude Code at the launcher."""

from launcher.clients.target import Agent, ClientSettings, ClientTarget, Store, as_json

# Claude Code compacts 13,000 tokens and one reply short of its context, and exits if it must do so
# three times in quick succession. Below this size, that leaves it too little room.
_ROOMY = 100000
# Every task gets the same model, or background requests would cause swaps.
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("FABLE", "OPUS", "SONNET", "HAIKU")),
)
_OTHER_PROVIDERS = (
    *("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "GATEWAY"),
    *("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"),
)
# A user's value for one of these would pick another server, key, model or context.
_CLEARED = (
    *(f"CLAUDE_CODE_USE_{provider}" for provider in _OTHER_PROVIDERS),
    *("ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_UNIX_SOCKET"),
    *("ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"),
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW",
)


def connect(to: ClientTarget) -> ClientSettings:
    env = {
        "ANTHROPIC_BASE_URL": to.url,
        "ANTHROPIC_AUTH_TOKEN": to.key,
        **dict.fromkeys(_MODEL_VARIABLES, to.model.name),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(to.model.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(to.model.output),
        "CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS": str(min(to.model.result, 25000)),
        "MAX_MCP_OUTPUT_TOKENS": str(min(to.model.result, 25000)),
        "BASH_MAX_OUTPUT_LENGTH": str(min(4 * to.model.result, 30000)),  # This is in characters.
        "CLAUDE_CODE_DISABLE_1M_CONTEXT": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    if to.model.context < _ROOMY:  # It then compacts when the launcher reports an overflow.
        env["CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT"] = "1"
    return ClientSettings(["claude"], env)


def launch(to: ClientTarget, store: Store) -> ClientSettings:
    env = dict.fromkeys(_CLEARED, "") | connect(to).env
    rows = [{"model": it.name, "description": f"{it.context:,} tokens"} for it in to.models]
    settings = {
        "env": env,  # The user's own `env` block outranks the environment, but not this file.
        "model": to.model.name,
        "apiKeyHelper": "",
        "modelPicker": {"options": rows, "replaceBuiltInOptions": True},
    }
    return ClientSettings(["claude", "--settings", store("claude.json", as_json(settings))], env)


AGENT = Agent(
    connect,
    launch,
    program="claude",
    install="npm install -g @anthropic-ai/claude-code",
    least_context=32768,
    appetite="opens with about 13,000 tokens",
    reserved_flags=("--settings",),
)
