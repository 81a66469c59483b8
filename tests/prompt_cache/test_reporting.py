"""What the activity rows, the metrics and the `cache` command say about the saved prompts."""

import json

from tests.support.conversations import PEEK, answer, system, user
from tests.support.harness import run

RULES = system("Follow the rules. " * 80)
TALK = [RULES, user("first " * 100), answer("One two"), user("second " * 100)]


def cache(box, *arguments, **env):
    return run("cache", *arguments, "-url", box.launcher.url, env=env)


def test_a_miss_has_its_cause_and_a_hit_has_none(box):
    launcher = box.start("-np 1")

    def cause(messages, **fields):
        box.reused(messages, **fields)
        return box.notes().get("miss")

    assert (cause(TALK), cause(TALK)) == ("new", None)
    box.swap()
    assert cause(TALK) is None and box.notes()["restored"].endswith(" tokens")

    edited = [RULES, user("first " * 50 + "EDITED " + "first " * 50), *TALK[2:]]
    assert cause(edited).startswith("changed at turn 2, from token ")
    difference = launcher.get(f"/api/captures/{launcher.rows()[0]['id']}").json["first_difference"]
    assert "EDITED" in difference["now"] and "EDITED" not in difference["before"]
    assert "EDITED" not in json.dumps(launcher.rows())
    assert cause(edited, tools=[PEEK]).startswith("changed in its tools")

    box.swap()
    assert cache(box, "clear").returncode == 0
    assert cause(edited, tools=[PEEK]) == "evicted"


def test_the_metrics_show_the_time_saved_and_what_it_cost(box):
    box.use("hybrid")
    box.start()
    box.reused(TALK)
    assert box.metric("prefill_saved_seconds_total") == 0
    box.swap()
    assert box.metric('direction="written"') == sum(it["bytes"] for it in box.saved()) > 0
    box.reused(TALK)
    assert box.metric('kind="rewound"') > 0 and box.metric('direction="read"') > 0
    assert box.metric("prefill_saved_seconds_total") > 0


def test_the_cache_command_lists_and_clears_for_an_admin_alone(box):
    keys = [{"key": "admin-key", "admin": True}, {"key": "user-key", "name": "laptop"}]
    config = box.config(apiKeys=keys)
    config["models"]["[b]c"] = config["models"]["a"]
    box.launcher = launcher = box.launch(config)
    for model in ("a", "[b]c", "b"):
        launcher.chat(model, messages=TALK, headers={"x-api-key": "user-key"})

    def as_admin(*arguments):
        return cache(box, *arguments, LLAMA_LAUNCHER_API_KEY="admin-key")

    def listed():
        prompts = json.loads(as_admin("list", "-json").stdout)["prompts"]
        return {(it["model"], it["key"], it["tokens"] > 2700) for it in prompts}

    assert listed() == {("a", "laptop", True), ("[b]c", "laptop", True)}
    shown = as_admin("list").stdout
    assert "[b]c" in shown and str(box.folder) in shown and "user-key" not in shown
    for action in ("list", "clear"):
        assert "admin" in cache(box, action, LLAMA_LAUNCHER_API_KEY="user-key").stderr
    assert (as_admin("clear", "a", "typo").returncode, len(box.files())) == (1, 2)
    assert as_admin("clear", "a").stdout.startswith("Freed ")
    assert listed() == {("[b]c", "laptop", True)}
    as_admin("clear")
    assert [it for it in box.folder.rglob("*") if it.is_file()] == []
