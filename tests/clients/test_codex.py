"""Real Codex on a full context, with its tool search, and with a call that is cut off."""

import json
import uuid
from contextlib import ExitStack

import pytest

from tests.clients.running import run_agent
from tests.clients.script import FINAL, ScriptedModel
from tests.support import run_cases, taps
from tests.support.harness import CHAT, run

pytestmark = pytest.mark.clients
TASK, SUMMARY = "Read notes.txt.", "So far, the notes were all about herons."
NOTES = "The heron stands in the reeds. "


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}
    return says("") | {"tool_calls": [call]}


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", [])]


@pytest.fixture
def codex(corpus, each_recent_server, launch, tmp_path):
    """Starts a launcher in front of a scripted model, and returns what runs one turn of Codex."""
    (work := tmp_path / "work").mkdir()
    # A byte is a token here, so Codex's own instructions would not fit.
    (instructions := tmp_path / "instructions.md").write_text("Be brief.")
    template = corpus / "templates/Qwen3.5-4B.jinja"

    with run_cases.serve(each_recent_server, None, template) as real, ExitStack() as stack:

        def start(handler, **keys):
            model = stack.enter_context(taps.serving(handler, real.port))
            launcher = launch(
                {"models": {"local": {"cmd": "sleep 600", "proxy": model.url, **keys}}}
            )
            printed = run("connect", "codex", "-url", launcher.url, "-context", 131072, "-json")

            def turn(*arguments):
                flags = ["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access"]
                flags += ["-c", f'model_instructions_file="{instructions}"']
                settings = json.loads(printed.stdout)
                return run_agent(settings, [*flags, *arguments], tmp_path / "home", work)

            return launcher, model, turn

        yield start


class Reader(ScriptedModel):
    """Reads the notes over and over. The real server gets each request, and may refuse it."""

    def do_POST(self):  # noqa: N802
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != CHAT:
            self.forward(raw)
        elif (real := self.server.behind.post(CHAT, raw)).status != 200:
            self.begin(real.status, "application/json")
            self.wfile.write(real.text.encode())
        else:
            self.server.seen.append(request := json.loads(raw))
            self.answer(request, self.script(request, raw.decode()))

    def script(self, request, prompt):
        if not offered(request):
            return says(SUMMARY)
        return says(FINAL) if SUMMARY in prompt else calls("exec_command", cmd="cat notes.txt")


def test_codex_compacts_after_an_overflow_and_goes_on(codex, tmp_path):
    launcher, model, turn = codex(Reader)
    (tmp_path / "work/notes.txt").write_text(NOTES * 100)
    fewer_tools = "--disable", "multi_agent", "--disable", "goals"

    full = turn(*fewer_tools, TASK)
    assert (full.returncode, "ran out of room" in full.stderr) == (1, True), full.stderr
    latest, *earlier = (row["resp_status_code"] for row in launcher.rows())
    assert (latest, set(earlier)) == (400, {200})

    done = turn(*fewer_tools, "resume", "--last", "Go on.")
    assert (done.returncode, FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    to_summarise, compacted = map(json.dumps, model.seen[-2:])
    assert NOTES in to_summarise
    assert [it in compacted for it in (TASK, SUMMARY, NOTES)] == [True, True, False]


class Searcher(ScriptedModel):
    """Looks for the tool that closes a sub-agent, and then calls it."""

    def script(self, request, prompt):
        results = [turn for turn in request["messages"] if turn["role"] == "tool"]
        if not results:
            return calls("tool_search", query="close_agent", limit=1)
        if len(results) == 1:
            return calls(offered(request)[-1], target="nobody")
        return says(FINAL)


def test_codex_finds_a_tool_and_runs_it(codex):
    _, model, turn = codex(Searcher)
    done = turn(TASK)
    assert (done.returncode, FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    first, found, last = (it.json["prompt"] for it in model.seen)
    assert ("tool_search" in first, "__close_agent" in first) == (True, False)
    assert "__close_agent is now available]" in found
    assert "invalid agent id nobody" in last  # Only the tool itself says so.


class Writer(ScriptedModel):
    """Sends a patch in pieces. The first one is cut off, after a text that Codex could apply."""

    def script(self, request, prompt):
        if (name := {1: "cut", 2: "whole"}.get(len(self.server.seen))) is None:
            return says(FINAL)
        lines = ["*** Begin Patch", f"*** Add File: {name}.txt", *[f"+{NOTES}"] * 50]
        return calls("apply_patch", input="\n".join([*lines, "*** End Patch"]))

    def answer(self, request, message):
        if "tool_calls" not in message:
            super().answer(request, message)
            return
        (call,), is_cut_off = message["tool_calls"], len(self.server.seen) == 1
        text = call["function"]["arguments"][: -2 if is_cut_off else None]
        pieces = [{"arguments": text[at : at + 50]} for at in range(0, len(text), 50)]
        parts = [call | {"function": {"name": "apply_patch"}}]
        parts += ({"index": 0, "function": piece} for piece in pieces)
        choices = [{"index": 0, "delta": {"tool_calls": [part]}} for part in parts]
        choices.append({"index": 0, "finish_reason": "length" if is_cut_off else "tool_calls"})
        self.begin(200, "text/event-stream")
        for choice in choices:
            self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")


def test_codex_applies_a_streamed_patch_only_if_it_is_whole(codex, tmp_path):
    _, model, turn = codex(Writer, fixups={"skip": ["whole-calls"]})
    cut_off = turn(TASK)
    assert (cut_off.returncode, "max_output_tokens" in cut_off.stderr) == (1, True), cut_off.stderr
    done = turn("resume", "--last", "Go on.")
    assert (done.returncode, FINAL in done.stdout) == (0, True), done.stdout + done.stderr
    assert [path.name for path in (tmp_path / "work").glob("*.txt")] == ["whole.txt"]
    assert (tmp_path / "work/whole.txt").read_text() == f"{NOTES}\n" * 50
    assert "cut.txt" not in model.seen[-1].json["prompt"]
