"""The inference routes that hold no conversation, and what HTTP itself offers."""

import signal
import ssl

import openai

from tests.support import certificates
from tests.support.harness import CHAT, HELLO, eventually, run, standin

VERSIONED = (
    *("chat/completions", "completions", "responses", "messages", "messages/count_tokens"),
    *("embeddings", "rerank", "reranking"),
    *("responses/input_tokens", "chat/completions/input_tokens"),
)
AS_THEY_ARE = (
    *(f"/v1/{name}" for name in VERSIONED),
    *("/rerank", "/reranking", "/infill", "/completion", "/v1/audio/speech", "/v1/audio/voices"),
    *("/v1/images/generations", "/sdapi/v1/txt2img", "/sdapi/v1/img2img", "/v1/systemone"),
    *("/tokenize", "/detokenize", "/apply-template"),
)


async def test_every_post_route_reaches_another_kind_of_server(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    paths = {path: path for path in AS_THEY_ARE} | {f"/v/{it}": f"/{it}" for it in VERSIONED}
    paths["/audioapi/v1/tasks/run"] = "/v1/tasks/run"
    assert {
        path: (await launcher.chat("a", path, input="x")).json["path"] for path in paths
    } == paths
    assert {row["req_path"] for row in await launcher.rows("limit=99")} == paths.keys()
    assert (await launcher.chat("a")).json["headers"]["Host"] == f"127.0.0.1:{launcher.port}"


async def test_a_path_keeps_its_escaping(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    assert (await launcher.get("/upstream/a/line%0Abreak")).json["path"] == "/line%0Abreak"


async def test_get_routes_and_forms_name_the_model_too(serve):
    launcher = await serve({"models": {"a": standin("a", useModelName="real name")}})
    for path in ("/v1/audio/voices", "/sdapi/v1/loras", "/props"):
        seen = (await launcher.get(f"{path}?x=%2F&model=a")).json
        assert (seen["method"], seen["path"]) == ("GET", f"{path}?x=%2F&model=real+name")
        assert (await launcher.get(path)).status == 404
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (await launcher.post("/infill", b"x=1&model=a", form)).json[
        "raw"
    ] == "x=1&model=real+name"
    assert (await launcher.post("/infill", {"model": "a"}, form)).sent == {"model": "real name"}
    sound = (
        await launcher.post("/v1/audio/speech?model=a", b"RIFF", {"Content-Type": "audio/wav"})
    ).json
    assert (sound["raw"], sound["headers"]["Content-Type"]) == ("RIFF", "audio/wav")
    assert len(await launcher.rows()) == 3


def test_the_sdks_multipart_forms_arrive_whole_with_the_name_rewritten(launch):
    launcher = launch({"models": {"a": standin("a", useModelName="whisper-1")}})
    client = openai.OpenAI(base_url=f"{launcher.url}/v1", api_key="none")
    data = bytes(range(256)) * 999 + b'\r\nContent-Disposition: form-data; name="model"\r\n\r\nb'
    for seen in (
        client.audio.transcriptions.create(model="a", file=("model", data)),
        client.images.edit(model="a", image=("model", data), prompt="model"),
    ):
        raw = seen.raw.encode("latin-1")
        assert data in raw
        assert b'name="model"\r\n\r\nwhisper-1\r\n--' in raw
        assert seen.headers["Content-Type"].startswith("multipart/form-data; boundary=")
    broken = {"Content-Type": "multipart/form-data; boundary=json"}
    assert launcher.post("/v1/audio/transcriptions", b"--json\r\n", broken).status == 404


async def test_llama_servers_own_routes(serve, llama):
    launcher = await serve({"models": {"a": llama("Hi.", template="alternating")}})
    assert (await launcher.get("/props?model=a")).json["total_slots"] == 1
    tokens = (await launcher.post("/tokenize", {"model": "a", "content": "Hello"})).json["tokens"]
    assert (
        "Hello"
        in (await launcher.post("/detokenize", {"model": "a", "tokens": tokens})).json["content"]
    )
    for path in ("/completion", "/v/completions"):
        streamed = (await launcher.post(path, {"model": "a", "prompt": "x", "stream": True})).events
        assert "".join(event["content"] for event in streamed) == "Hi."
    assert (await launcher.rows())[0]["tokens"]["output_tokens"] > 0
    assert (await launcher.chat("a", "/v/chat/completions")).said[1] == "Hi."

    twice = [*HELLO, *HELLO]  # which this template refuses
    assert (await launcher.chat("a", "/upstream/a/apply-template", messages=twice)).status >= 400
    prompt = (await launcher.chat("a", "/apply-template", messages=twice)).json["prompt"]
    assert prompt.count("Hello") == 2


async def test_llama_server_under_a_prefix_wants_its_key_for_the_health_check_too(serve, llama):
    entry = llama(
        "Hi.", flags="--api-prefix /x --api-key its-key", proxy="http://localhost:${PORT}/x"
    )
    answer = await (await serve({"models": {"a": entry}})).chat(
        "a", headers={"Authorization": "Bearer its-key"}
    )
    assert answer.said[1] == "Hi."


async def test_a_long_reply_is_passed_on_and_counted(serve):
    launcher = await serve({"models": {"a": standin("a")}})
    reply = {"data": "x" * 2_000_000, "usage": {"prompt_tokens": 7}}
    assert (await launcher.chat("a", "/v1/embeddings", reply=reply)).json["data"] == reply["data"]
    assert (await launcher.rows())[0]["tokens"]["input_tokens"] == 7


async def test_ignore_paths_replace_the_default(serve):
    launcher = await serve({"upstream": {"ignorePaths": ["^/poll"]}, "models": {"a": standin("a")}})
    refused = await launcher.get("/upstream/a/polling")
    assert (refused.status, refused.json["error"]["code"]) == (409, "conflict")
    assert (await launcher.get("/upstream/a/app.js")).status == 200


async def test_an_error_takes_the_form_that_the_client_accepts(serve):
    launcher = await serve({"models": {}})

    async def failure(accepted):
        return await launcher.chat("<b>", headers={"Accept": accepted})

    assert (await failure("text/plain")).text.startswith(
        "llama-swap: no router for requested model"
    )
    assert "&lt;b&gt;" in (await failure("text/html")).text
    body = (await failure("application/json, text/plain, */*")).json
    assert body["src"] == "llama-swap"
    assert body["error"] | {"message": ""} == {
        "message": "",
        "type": "invalid_request_error",
        "param": None,
        "code": "not_found",
    }
    assert ((await launcher.get("/nope")).status, (await launcher.get("/nope")).text) == (
        404,
        "404 page not found",
    )
    assert ((await launcher.get(CHAT)).status, (await launcher.get(CHAT)).headers["Allow"]) == (
        405,
        "POST",
    )


async def test_the_routes_that_need_no_key(serve):
    launcher = await serve({"apiKeys": ["a-key"], "models": {}})
    assert [(await launcher.get(it)).headers["Location"] for it in ("/", "/upstream")] == [
        "/ui",
        "/ui/models",
    ]
    assert [(await launcher.get(it)).status for it in ("/wol-health", "/favicon.ico")] == [200, 200]
    refused = await launcher.get("/api/version")
    assert (refused.status, refused.headers["WWW-Authenticate"]) == (
        401,
        'Basic realm="llama-swap"',
    )
    assert list((await launcher.get("/api/version", {"x-api-key": "a-key"})).json) == [
        *("version", "commit", "build_date")
    ]


def cors_of(answer):
    named = (it for it in answer.headers.items() if it[0].startswith("Access-Control-"))
    return sorted(f"{name[15:]}: {value}" for name, value in named)


async def test_any_origin_is_allowed_by_default(serve):
    launcher = await serve({"apiKeys": ["a-key"], "models": {"a": standin("a")}})
    asked = {"Access-Control-Request-Headers": "x-one, bad name,X-Two"}
    preflight = await launcher.request("OPTIONS", "/anything", headers=asked)
    assert preflight.status == 204
    assert cors_of(preflight) == [
        "Allow-Headers: x-one, X-Two",
        "Allow-Methods: GET, POST, PUT, PATCH, DELETE, OPTIONS",
        "Allow-Origin: *",
        "Max-Age: 86400",
    ]
    assert "Authorization" in cors_of(await launcher.request("OPTIONS", CHAT))[0]
    key, origin = {"x-api-key": "a-key"}, {"Origin": "http://page.test"}
    assert cors_of(await launcher.chat("a", headers=key)) == []
    for answer in (
        await launcher.chat("a", headers=key | origin),
        await launcher.chat("a", headers=origin),
    ):
        assert cors_of(answer) == ["Allow-Origin: *"]
    assert cors_of(await launcher.get("/v1/models", key | origin)) == [
        "Allow-Origin: http://page.test"
    ]


async def test_listed_origins_alone_are_allowed(serve):
    cors = {
        "allowedOrigins": ["http://page.test"],
        "allowCredentials": True,
        "maxAge": 5,
        "allowedMethods": ["POST"],
        "allowedHeaders": ["X-A"],
        "exposedHeaders": ["X-B"],
    }
    launcher = await serve({"security": {"cors": cors}, "models": {"a": standin("a")}})
    origin = {"Origin": "http://page.test"}
    granted = ["Allow-Credentials: true", "Allow-Origin: http://page.test", "Expose-Headers: X-B"]
    answer = await launcher.chat("a", headers=origin, stream=True)
    assert (cors_of(answer), answer.headers["Vary"]) == (granted, "Origin")
    extras = set(cors_of(await launcher.request("OPTIONS", CHAT, headers=origin))) - {*granted}
    assert extras == {"Allow-Methods: POST", "Allow-Headers: X-A", "Max-Age: 5"}
    assert cors_of(await launcher.chat("a", headers={"Origin": "http://other.test"})) == []


def test_tls_with_a_certificate_that_a_reload_renews(launch, tmp_path):
    cert, key = certificates.issue(tmp_path)
    flags = ["-tls-cert-file", cert, "-tls-key-file", key]
    launcher = launch(
        {"models": {"a": standin("a")}}, flags=flags, tls=ssl.create_default_context(cafile=cert)
    )
    assert len(launcher.chat("a", stream=True).events) == 4
    certificates.issue(tmp_path)
    launcher.tls = ssl.create_default_context(cafile=cert)
    assert not launcher.is_up()
    launcher.process.send_signal(signal.SIGHUP)
    eventually(launcher.is_up)

    key.write_text("half written")
    launcher.reload({"models": {}})
    assert launcher.is_up()
    failed = run("-config", launcher.config_file, *flags)
    assert (failed.returncode, "expected a PEM certificate" in failed.stderr) == (1, True)
