"""Points Open WebUI at the launcher. It asks for the list of models by itself."""

from launcher.clients.target import ClientSettings, ClientTarget


def connect(to: ClientTarget) -> ClientSettings:
    env = {
        "OPENAI_API_BASE_URL": f"{to.url}/v1",
        "OPENAI_API_KEY": to.key,
        "DEFAULT_MODELS": to.model.name,
        "ENABLE_OLLAMA_API": "false",
    }
    # Its own default port is 8080 too.
    return ClientSettings(["open-webui", "serve", "--port", "3000"], env)
