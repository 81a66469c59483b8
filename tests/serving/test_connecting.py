"""Finding the right model, and reaching the launcher."""

import http.client
import json
import re
import shutil
import ssl
import subprocess
import tomllib

import openai
import pytest

from launcher.process import ports
from tests.support import certificates
from tests.support.harness import CHAT, HELLO, ROOT, eventually, free_port, run, standin

NAMED = {
    "qwen3-coder": standin("big", aliases=["claude-*", "exact-haiku"]),
    "small": standin("small", aliases=["claude-*-haiku-*", "*-haiku", "[?]*"]),
    "qwen3-secret": standin("secret", unlisted=True),
}


def test_wildcards_and_the_default_model(launch):
    launcher = launch({"includeAliasesInList": True, "models": NAMED})
    asked = {
        "claude-opus-5": "big",
        "exact-haiku": "big",
        "claude-3-haiku-1": "small",
        "[?]x": "small",
    }
    assert {name: launcher.chat(name).json["name"] for name in asked} == asked
    assert "*" not in "".join(it["id"] for it in launcher.get("/v1/models").json["data"])
    assert launcher.chat("Qwen3").error.endswith("'Qwen3'; did you mean qwen3-coder?")

    launcher.reload({"defaultModel": "small", "models": NAMED})
    assert launcher.chat("gpt-4o").json["name"] == launcher.chat(None).json["name"] == "small"
    launcher.reload({"defaultModel": "smal", "models": NAMED})
    assert "defaultModel: no model 'smal'; did you mean small?" in launcher.log


def test_the_list_and_connect_give_the_real_context_size_once_it_is_known(launch, llama):
    launcher = launch({"models": {"a": standin("a")}})
    assert "32768 is assumed" in run("connect", "codex", "-url", launcher.url).stderr

    launcher.reload({"models": {"a": llama(flags="-c 2048 -np 2")}})
    assert contexts_for_codex("-url", launcher.url) == {"a": 1024}
    assert launcher.running() == {}

    launcher.chat("a")
    launcher.get("/unload")
    (model,) = launcher.get("/v1/models").json["data"]
    assert (model["context_length"], model["meta"]["n_ctx"]) == (1024, 1024)
    assert (model["capabilities"], model["architecture"]["modality"]) == (
        {"function_calling": True},
        "text->text",
    )
    assert contexts_for_codex("-url", launcher.url) == {"a": 1024}


def contexts_for_codex(*arguments):
    """The catalog's models, of which the config must start with the first."""
    files = json.loads(run("connect", "codex", *arguments, "-json").stdout)["files"]
    config = tomllib.loads(files["~/.codex/config.toml"])
    models = json.loads(files[f"~/.codex/{config['model_catalog_json']}"])["models"]
    assert config["model"] == models[0]["slug"]
    return {it["slug"]: it["context_window"] for it in models}


@pytest.mark.parametrize("source", ["-url", "-config"])
def test_connect_offers_every_chat_model_and_no_other(source, launch, llama):
    models = {
        "a": llama(flags="--embeddings"),
        "b": llama(flags="-c 2048"),
        "c": llama(flags="-c 4096"),
        "d": llama(unlisted=True),
    }
    launcher = launch({"models": models, "defaultModel": "c"})
    where = source, launcher.url if source == "-url" else launcher.config_file
    assert [*contexts_for_codex(*where).items()] == [("c", 4096), ("b", 2048)]
    assert "llama-launcher set c context=16384" in run("connect", "codex", *where).stderr
    refused = run("connect", "codex", "a", *where)
    assert (refused.returncode, "a is an embedding model" in refused.stderr) == (1, True)

    launcher.reload({"models": models, "defaultModel": "a"})
    assert [*contexts_for_codex(*where)] == ["b", "c"]


def test_an_sdk_can_look_one_model_up(launch):
    launcher = launch({"models": NAMED | {"org/model": standin("a")}})
    with openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none") as client:
        assert client.models.retrieve("org/model").id == "org/model"
        assert client.models.retrieve("exact-haiku").id == "qwen3-coder"
        with pytest.raises(openai.NotFoundError, match="did you mean small"):
            client.models.retrieve("smal")
    assert launcher.running() == {}


@pytest.mark.parametrize(
    "client", ["claude-code", "codex", "opencode", "pi", "kimi-code", "aider", "open-webui"]
)
def test_connect_prints_settings_and_edits_nothing(client, tmp_path):
    (tmp_path / "c.yaml").write_text("models: {my model: {hf: a/b, flags: -c 65536}}")
    done = run(
        "connect",
        client,
        "-config",
        tmp_path / "c.yaml",
        "-url",
        "http://box:1",
        env={"HOME": str(tmp_path)},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search("""['"](openai/)?my model['"]""", done.stdout)
    assert "http://box:1" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]


@pytest.mark.parametrize("name", ["haproxy", "nginx"])
def test_a_stream_through_a_proxy_with_tls_arrives_token_by_token(
    launch, llama, tmp_path, needs, name
):
    needs(program := shutil.which(name, path="/usr/sbin:/usr/bin:/usr/local/bin"), name)
    launcher, port = launch({"models": {"a": llama("Hi.")}}), free_port()
    pem, key = certificates.issue(tmp_path)
    shutil.copy(key, f"{pem}.key")
    manual = (ROOT / "docs/deploying.md").read_text()
    documented = re.search(rf"```{name}\n(.*?)```", manual, re.S)[1]
    documented = re.sub(":?8443", f"127.0.0.1:{port}", documented).replace(
        ":8080", f":{launcher.port}"
    )
    documented, file = documented.replace(f"/etc/{name}/box.pem", str(pem)), tmp_path / "proxy.conf"
    flags = ["-db", "-f", file]
    if name == "nginx":
        folders = "".join(
            f"{it}_temp_path {tmp_path};"
            for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        documented = f"events {{}} http {{ access_log off; {folders} {documented} }}"
        flags = [
            "-e",
            "stderr",
            "-c",
            file,
            "-g",
            f"daemon off; master_process off; pid {tmp_path}/pid;",
        ]
    file.write_text(documented)
    trusting = ssl.create_default_context(cafile=pem)
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=trusting)

    with subprocess.Popen([program, *flags]) as proxy:
        try:
            eventually(lambda: ports.is_answering("127.0.0.1", port))
            endless = {"ignore_eos": True, "logit_bias": [[100, 100]], "stream": True}
            connection.request(
                "POST", CHAT, json.dumps({"model": "a", "messages": HELLO, **endless})
            )
            stream = connection.getresponse()
            events = [stream.readline() + stream.readline() for _ in range(20)]
            assert all(event.startswith(b'data: {"choices"') for event in events)
            assert launcher.get("/upstream/a/slots").json[0]["is_processing"]
            stream.close()

            # With the server paused after one small event, nothing can be waiting in a buffer.
            launcher.reload({"models": {"a": standin("a")}})
            connection.close()
            paused = {"model": "a", "messages": HELLO, "stream": True, "pause": 600}
            connection.request("POST", CHAT, json.dumps(paused))
            assert b'"content": "a"' in connection.getresponse().readline()
        finally:
            connection.close()
            proxy.kill()
