"""Ollama's `truncate` for chats, and its penalty window, against a real llama-server."""

import itertools

import pytest

from tests.support import run_cases, taps
from tests.support.conversations import answer, in_order, system, user
from tests.support.harness import ROOT

TRUNCATED = "X-Llama-Launcher-Truncated"


def ask(launcher, turns, **fields):
    return launcher.post("/api/chat", {"model": "a", "messages": turns, "stream": False, **fields})


@pytest.fixture
def small(launch, llama, each_recent_server):
    def start(template="tools"):
        entry = llama("Hi.", template=template, binary=each_recent_server)
        return launch({"models": {"a": {"cmd": entry["cmd"].replace("-c 16384", "-c 2048")}}})

    return start


def test_old_turns_go_in_steps_that_spare_the_cache(small):
    launcher, turns, cuts = small("alternating"), [system("RULES")], []
    for number in range(30):
        turns.append(user(f"Q{number}." + "x" * 100))
        reply = ask(launcher, turns)
        assert reply.json["message"]["content"] == "Hi."
        cuts.append(reply.headers.get(TRUNCATED))
        if number and cuts[-1] == cuts[-2]:
            assert reply.json["prompt_eval_count"] - reply.json["prompt_eval_cached_count"] < 200
        turns.append(answer("Hi."))
    runs = [len(list(run)) for _, run in itertools.groupby(cuts)]
    assert cuts[0] is None and len(runs) >= 3 and min(runs[:-1]) >= 5

    row, turns = launcher.rows()[0], turns[:-1]
    last_dropped = int(cuts[-1].removeprefix("messages[1-").removesuffix("]"))
    kept = "".join(f"<{it['role']}>{it['content']}</turn>\n" for it in turns[last_dropped + 1 :])
    assert launcher.prompt("a").endswith(f"<system>RULES</turn>\n{kept}<assistant>")
    assert row["metadata"]["truncated"] == cuts[-1]
    body = {"model": "a", "messages": turns, "stream": False}
    explained = launcher.post("/api/explain/a?endpoint=/api/chat", body).json
    assert explained["truncated"] == [cuts[-1]]
    assert explained["steps"] == launcher.get(f"/api/captures/{row['id']}/changes").json["steps"]

    for refusal in (
        ask(launcher, turns, truncate=False),
        ask(launcher, [*turns, user("y" * 3000)]),
    ):
        assert (refusal.status, "maximum context length" in refusal.text) == (400, True)


def test_a_tool_loop_keeps_its_question_and_each_call_its_result(small):
    launcher, turns = small(), [user("OLD"), answer("Yes."), system("RULES"), user("TASK")]
    for number in range(12):
        calls = [{"function": {"name": "f", "arguments": {"n": f"C{number}{it}"}}} for it in "ab"]
        turns.append(answer("", tool_calls=calls))
        turns += ({"role": "tool", "content": f"R{number}{it}" + "x" * 50} for it in "ab")
    assert ask(launcher, turns).headers[TRUNCATED].startswith("messages[0-1], messages[4-")
    prompt = launcher.prompt("a")
    assert in_order(prompt, "RULES", "TASK", "C11a", "R11b")
    assert "OLD" not in prompt and "C0a" not in prompt
    for name in (f"{number}{it}" for number in range(12) for it in "ab"):
        assert (f"C{name}" in prompt) == (f"R{name}" in prompt)


def test_a_chat_that_surely_fits_is_not_counted(launch, server):
    with (
        run_cases.serve(server, None, ROOT / "tests/templates/tools.jinja") as real,
        taps.serving(taps.Tap, real.port) as tap,
    ):
        launcher = launch({"models": {"a": {"cmd": "sleep 600", "proxy": tap.url}}})
        turns = [user("One."), answer("Yes."), user("Two.")]
        ask(launcher, turns)
        tap.seen.clear()
        assert (ask(launcher, turns).status, len(tap.seen)) == (200, 1)


def test_the_whole_context_as_a_penalty_window_outside_chats(small):
    launcher = small()
    body = {"model": "a", "prompt": "Go", "stream": False}
    ollamas = body | {"options": {"repeat_last_n": -1}}
    for path, fields in [
        ("/api/generate", ollamas | {"raw": True}),
        ("/v1/completions", body | {"repeat_last_n": -1}),
    ]:
        reply = launcher.post(path, fields)
        assert (reply.status, reply.fixups) == (200, ["penalty-windows"])
        assert launcher.get("/upstream/a/slots").json[0]["params"]["repeat_last_n"] == 2048
    launcher.post("/api/generate", ollamas | {"suffix": "End"})  # This model cannot fill in.
    steps = launcher.get(f"/api/captures/{launcher.rows()[0]['id']}/changes").json["steps"]
    assert (
        '+  "repeat_last_n": 2048'
        in {it["name"]: "".join(it["diff"]) for it in steps}["penalty-windows"]
    )
