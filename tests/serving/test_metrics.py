from prometheus_client.parser import text_string_to_metric_families

from tests.support.conversations import user
from tests.support.harness import eventually, free_port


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
