import base64

from prometheus_client.parser import text_string_to_metric_families

from tests.support.conversations import user
from tests.support.harness import eventually, free_port, standin


def scrape(launcher):
    families = text_string_to_metric_families(launcher.get("/metrics").text)
    ours = (it for each in families for it in each.samples if it.name.startswith("llama_launcher_"))
    return {(it.name[15:], it.labels.pop("model"), *it.labels.values()): it.value for it in ours}


def test_each_model_is_counted_and_a_scrape_keeps_none_loaded(launch, llama):
    models = {
        "a": llama("Hi.", template="alternating", ttl=2, aliases=["any-*"]),
        "bad": {"cmd": "false ${PORT}"},
    }
    peers = {"p": {"proxy": f"http://127.0.0.1:{free_port()}", "discover": True}}
    launcher = launch({"models": models, "peers": peers})
    assert (scrape(launcher), launcher.running()) == ({}, {})
    for name in ("bad", "made-up", "p/made-up", "any-made-up", "a"):
        launcher.chat(name, messages=[user("One"), user("Two")])
    figures, (second, first, *_) = scrape(launcher), launcher.rows()
    assert "made-up" not in str(figures)
    assert {
        ("requests_total", "a", "200"): 2,
        ("requests_total", "bad", "500"): 1,
        ("requests_total", "(unlisted)", "502"): 1,
        ("tokens_total", "a", "cached"): second["tokens"]["cache_tokens"],
        ("tokens_total", "a", "output"): 2 * second["tokens"]["output_tokens"],
        ("fixups_total", "a", "merge-turns"): 2,
        ("crashes_total", "bad"): 1,
        ("loads_total", "a"): 1,
        ("load_seconds_bucket", "a", "+Inf"): 1,
        ("time_to_first_token_seconds_count", "a"): 2,
        ("queue_seconds_count", "a"): 2,
    }.items() <= figures.items()
    assert (first["dialect"], first["times"]["load_ms"] > 0, second["times"]["load_ms"]) == (
        "openai",
        True,
        0,
    )
    eventually(lambda: scrape(launcher) and not launcher.running())


def test_a_key_sees_only_its_models_and_no_capture_holds_a_key(launch):
    keys = ["the-admins-key", {"key": "a-limited-key", "models": ["a"]}]
    launcher = launch({"apiKeys": keys, "models": {"a": standin("a"), "other": standin("other")}})
    admin, limited = {"x-api-key": "the-admins-key"}, {"x-api-key": "a-limited-key"}
    for model in ("a", "other"):
        launcher.chat(model, headers=admin, api_key="the-admins-key")
    seen = launcher.get("/metrics", limited).text
    assert ('model="a"' in seen, 'model="other"' in seen) == (True, False)
    capture = launcher.get("/api/captures/1", admin).json
    for body in map(base64.b64decode, (capture["req_body"], capture["resp_body"])):
        assert (b"[REDACTED]" in body, b"the-admins-key" in body) == (True, False)


def test_a_wait_that_is_given_up_is_counted(launch):
    launcher = launch({"models": {"a": standin("a", "--slow-start=60")}})
    link = launcher.begin_chat("a")
    eventually(lambda: launcher.in_flight() and launcher.in_flight()[0]["elapsed_ms"] > 200)
    link.close()
    assert eventually(launcher.rows)[0]["times"]["load_ms"] >= 150
    assert 'queue_seconds_count{model="a"} 1' in launcher.get("/metrics").text
