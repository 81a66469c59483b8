"""The Activity, request, Timeline and Logs pages tell what really happened."""

import base64
import itertools
import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.history.test_restarts import DAY, kill_once_written, make_older
from tests.support.conversations import answer, user
from tests.support.harness import eventually, finish, standin
from tests.ui.test_dashboard import go

CLAUDE = {"User-Agent": "claude-cli/2.1 (external)", "X-Claude-Code-Session-Id": "night-shift"}
FAILS_SLOWLY = {"cmd": "sh -c 'echo no such weights; sleep 1; exit 1' ${PORT}"}


def fact(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def test_yesterdays_failure_can_be_traced_after_a_kill(launch, llama, visit, tmp_path):
    folder = tmp_path / "STATE/llama-launcher/history"
    first = launch(config := {"models": {"a": llama("One"), "bad": FAILS_SLOWLY}})
    earlier = first.post("/v1/responses", {"model": "a", "input": "My name is Rumpel"}).json
    first.chat("bad", headers=CLAUDE)
    kill_once_written(first, folder)
    make_older(folder, DAY + 600)

    second = launch(config)
    page = visit(second.url)
    go(page, "Activity")
    page.get_by_label("Only failures").check()
    page.get_by_role("link", name="#2").click()
    expect(fact(page, "Status")).to_contain_text("no such weights")
    page.get_by_role("link", name="The timeline then").click()
    expect(page.get_by_role("row", name="The launcher died")).to_be_visible()
    page.get_by_role("link", name=re.compile(r"#2 claude-cli.2.1 waited 1\.\d s.*with 500")).click()
    page.get_by_role("link", name="Its model's log then").click()
    expect(page.get_by_role("log")).to_contain_text(re.compile(r"\d\d:\d\d:\d\d no such weights"))

    turn = {"model": "a", "input": "Who am I?", "previous_response_id": earlier["id"]}
    assert second.post("/v1/responses", turn).status == 200
    assert "Rumpel" in second.prompt("a")


def test_sessions_show_their_reuse_and_each_miss(launch, llama, visit):
    launcher = launch({"models": {"a": llama("One")}})
    talk = [user("word " * 400), answer("One"), user("more " * 200)]
    for messages in (talk, talk, [talk[0], answer("Edited"), talk[2]]):
        launcher.chat("a", headers=CLAUDE, messages=messages)
    launcher.chat("a", max_tokens=1)
    page = visit(launcher.url)
    go(page, "Activity")
    expect(page.get_by_role("row", name="#4").get_by_role("cell").nth(11)).to_have_text(
        "\N{EN DASH}"
    )
    page.get_by_label("Show").select_option("sessions")
    row = page.get_by_role("row", name=re.compile("^night-shift"))
    expect(row).to_contain_text(re.compile(r"claude-cli/2.1\s*3\s*\d\d%.*1 . changed in a turn"))
    row.get_by_role("link").click()
    expect(page.get_by_role("link", name="#")).to_have_text(["#3", "#2", "#1"])
    expect(page.get_by_role("row", name="#3")).to_contain_text("changed at turn 2")
    expect(page.get_by_role("row", name="#2")).to_contain_text("99%")


def test_queued_and_running_differ_and_a_double_click_cancels_one(launch, visit):
    launcher = launch({"models": {"a": standin("a"), "b": standin("b")}})
    running = launcher.begin_chat("a", pause=60)
    eventually(lambda: [it["state"] for it in launcher.in_flight()] == ["running"])
    queued = [launcher.begin_chat("b") for _ in range(2)]
    page = visit(launcher.url)
    go(page, "Timeline")
    expect(page.get_by_role("link", name="has been waiting for")).to_have_count(2)
    go(page, "Activity")
    expect(page.locator("td .badge")).to_have_text(["running", "queued", "queued"])
    page.get_by_role("button", name="Cancel").nth(1).dblclick(delay=150)
    expect(page.locator("td .badge")).to_have_text(["running", "queued"])
    running.close()
    assert sorted(finish(it.getresponse()).status for it in queued) == [200, 499]


def test_a_wait_includes_its_load_and_no_bar_covers_another(launch, visit):
    launcher = launch({"models": {"a": standin("a", "--slow-start=1.5")}})
    for link in [launcher.begin_chat("a") for _ in range(3)]:
        finish(link.getresponse())
    launcher.chat("a", die_after=0)
    launcher.chat("a")
    launcher.post("/api/models/unload")
    page = visit(launcher.url)
    go(page, "Timeline")
    bars = page.get_by_role("link", name=re.compile(r"#\d waited \d+\.\d s \(.*load \d+\.\d s"))
    expect(bars).to_have_count(4)
    for one, other in itertools.combinations([it.bounding_box() for it in bars.all()], 2):
        is_beside = max(one["x"], other["x"]) >= min(it["x"] + it["width"] for it in (one, other))
        assert is_beside or abs(one["y"] - other["y"]) >= one["height"]
    expect(page.locator(".mark")).to_have_attribute("title", re.compile("a crashed: .*status 3"))
    page.get_by_role("link", name="#5 waited").click()
    expect(page.get_by_role("heading", name="Request #5")).to_be_visible()


def test_a_wait_stays_on_the_timeline_while_its_request_runs(launch, visit):
    launcher = launch({"models": {"a": standin("a", "--slow-start=0.5")}})
    page = visit(launcher.url)
    go(page, "Timeline")
    link = launcher.begin_chat("a", pause=600)
    expect(page.get_by_role("link", name=re.compile("waited .*still running"))).to_be_visible()
    link.close()


def test_an_odd_address_asks_for_nothing_that_is_refused(launch, visit):
    launcher = launch({"models": {"a": standin("a")}})
    page = visit(launcher.url)
    for number in ("1.5", "1e30", "abc"):
        page.goto(f"{launcher.url}/ui/#/activity/{number}")
        expect(page.get_by_role("heading", name=f"Request #{number}")).to_be_visible()
        expect(page.get_by_text("There is no such request.")).to_be_visible()
    page.goto(f"{launcher.url}/ui/#/activity?page={10**20}")
    expect(page.get_by_text("No request yet.")).to_be_visible()


def test_a_past_log_is_asked_for_again_after_a_failure(launch, visit):
    launcher = launch({"models": {"a": standin("a")}})
    page = visit(launcher.url)
    page.route("**/logs/history/**", lambda route: route.abort(), times=1)
    page.goto(f"{launcher.url}/ui/#/logs?start=2020-01-01T00:00:00Z")
    expect(page.get_by_role("log")).to_contain_text("listening")
    page.errors.clear()


CALL = {"name": "read", "arguments": '{"file": "<i>.py"}'}
CONVERSATIONS = {
    "/v1/chat/completions": lambda turns: {
        "messages": [
            *turns,
            {
                "role": "assistant",
                "tool_calls": [{"id": "c1", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "the latest"},
        ]
    },
    "/v1/messages": lambda turns: {
        "max_tokens": 9,
        "messages": [
            *turns,
            answer([{"type": "tool_use", "id": "c1", "name": "read", "input": {"file": "<i>.py"}}]),
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "the latest"}]),
        ],
    },
    "/v1/responses": lambda turns: {
        "input": [
            *turns,
            {"type": "function_call", "call_id": "c1", **CALL},
            {"type": "function_call_output", "call_id": "c1", "output": "the latest"},
        ]
    },
}


@pytest.mark.parametrize("path", CONVERSATIONS)
def test_a_long_request_shows_its_latest_turns_and_can_be_downloaded(launch, llama, visit, path):
    launcher = launch({"models": {"a": llama("Done.")}})
    turns = [user("First"), answer("Second"), user("Third")]
    body = json.dumps({"model": "a", "padding": "pad " * 60_000, **CONVERSATIONS[path](turns)})
    assert launcher.post(path, body.encode(), CLAUDE).status == 200
    page = visit(launcher.url)
    page.goto(f"{launcher.url}/ui/#/activity/1")
    expect(fact(page, "Time")).to_contain_text(re.compile(r"\d:\d\d:\d\d"))
    expect(fact(page, "Client")).to_have_text(CLAUDE["User-Agent"])
    expect(fact(page, "Prompt")).to_contain_text(f"{launcher.rows()[0]['prompt_tokens']} tokens")
    roles = ["user", "assistant", "user", "assistant", "tool", "reply"]
    expect(page.locator(".turns strong")).to_have_text(roles)
    latest = ["Third", re.compile(r"\[calls read as c1\].*<i>", re.S), "[answers c1] the latest"]
    expect(page.locator(".turns pre:visible")).to_have_text([*latest, "Done."])
    sent = page.locator("section", has_text="The client sent")
    sent.get_by_role("button", name="Show all").click()
    expect(sent).to_contain_text("the latest")
    with page.expect_download() as download:
        sent.get_by_role("button", name="Download").click()
    assert download.value.path().read_text() == body


def test_the_curl_of_an_upstream_request_takes_the_same_way(launch, visit):
    launcher = launch({"models": {"org/a b": standin("a", filters={"setParams": {"top_k": 1}})}})
    path = "/upstream/org/a%20b/v1/chat/completions"
    launcher.post(f"{path}?mode=[1]&api_key=private", b'{"model": "other", "messages": 7}')
    page = visit(launcher.url, permissions=["clipboard-read", "clipboard-write"])
    page.goto(f"{launcher.url}/ui/#/activity/1")
    expect(fact(page, "Route")).to_have_text("/upstream/org/a b/v1/chat/completions")
    page.get_by_role("button", name="Copy as curl").click()
    command = page.evaluate("navigator.clipboard.readText()")
    got = json.loads(subprocess.run(["sh", "-c", command], capture_output=True).stdout)
    first = json.loads(base64.b64decode(launcher.get("/api/captures/1").json["resp_body"]))
    assert (got["path"], got["raw"]) == ("/v1/chat/completions?mode=[1]", first["raw"])


def test_filters_and_the_logs_source_survive_a_reload(launch, visit):
    launcher = launch({"models": {"a": standin("a"), "b&c": standin("b")}})
    for model in ("a", "b&c", "nobody"):
        launcher.chat(model)
    page = visit(launcher.url)
    go(page, "Activity")
    page.get_by_label("Model").select_option("b&c")
    page.reload()
    expect(page.get_by_label("Model")).to_have_value("b&c")
    page.get_by_role("link", name="#2").click()
    page.go_back()
    expect(page.get_by_role("link", name="#")).to_have_text(["#2"])
    go(page, "Timeline")
    page.get_by_label("Length").select_option("1 day")
    page.reload()
    expect(page.get_by_label("Length")).to_have_value("86400")
    go(page, "Logs")
    page.get_by_label("Source").select_option("Every model")
    page.get_by_label("Filter").fill("name b ")
    page.reload()
    expect(page.get_by_label("Source")).to_have_value("upstream")
    expect(page.get_by_role("log")).to_have_text(re.compile(r"^[\d :-]{20}b&c: started with .*$"))


def test_selected_text_holds_the_log_still_but_not_under_another_name(launch, visit):
    launcher = launch({"models": {"a": standin("a")}})
    launcher.chat("a")
    page = visit(launcher.url)
    go(page, "Logs")
    expect(log := page.get_by_role("log")).to_contain_text("listening")
    log.select_text()
    page.get_by_label("Source").select_option("a")
    expect(log).to_contain_text("started with")
    expect(log).not_to_contain_text("listening")
    page.goto(f"{launcher.url}/ui/#/logs?source=nobody")
    expect(log).to_contain_text("no such log")
    page.errors.clear()  # of that refusal
