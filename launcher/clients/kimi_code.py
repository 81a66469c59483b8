"""Points Kimi Code at the launcher. Its variables can describe only one model."""

from launcher.clients.target import Agent, ClientSettings, ClientTarget, Store

# Where the window is larger than this, Kimi Code compacts once only this many tokens are free.
_RESERVE = 50000
_SHARE = 0.85  # It also compacts once this share of the window is used.


def connect(to: ClientTarget) -> ClientSettings:
    env = {
        "KIMI_MODEL_NAME": to.model.name,
        "KIMI_MODEL_API_KEY": to.key,
        "KIMI_MODEL_BASE_URL": f"{to.url}/v1",
        "KIMI_MODEL_PROVIDER_TYPE": "openai",
        "KIMI_MODEL_MAX_CONTEXT_SIZE": str(_window(to.model.context)),
    }
    return ClientSettings(["kimi"], env)


def launch(to: ClientTarget, _: Store) -> ClientSettings:
    return connect(to)


def _window(context: int) -> int:
    """Understates a context that the reserve would mostly take, so that more of it is used."""
    return _RESERVE if 0 < context - _RESERVE < _RESERVE * _SHARE else context


AGENT = Agent(
    connect,
    launch,
    program="kimi",
    install="npm install -g @moonshot-ai/kimi-code",
    least_context=49152,
    appetite="opens with about 23,000 tokens",
)
