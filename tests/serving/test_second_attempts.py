"""A second generation need not say what the first did. A scripted model always does, so here a
stand-in that passes for llama-server gives each attempt its own reply.
"""

import json

import pytest

from tests.support import run_cases, taps
from tests.support.conversations import PEEK, answer, user
from tests.support.harness import CHAT, ROOT

TEXTLESS = {"error": {"code": 500, "message": "The output does not match the expected format"}}
END = {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def saying(text):
    return {"choices": [{"delta": {"content": text}}]}


class Attempts(taps.Tap):
    def do_POST(self):  # noqa: N802
        if self.path not in (CHAT, "/v1/completions"):
            super().do_POST()
            return
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.begin(200, "text/event-stream")
        for event in self.server.attempts.pop(0):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


@pytest.fixture
def ask(launch, server):
    def ask(*attempts, **fields):
        with (
            run_cases.serve(server, None, ROOT / "tests/templates/tools.jinja") as real,
            taps.serving(Attempts, real.port, attempts=list(attempts), bodies=ask.bodies) as model,
        ):
            launcher = launch({"models": {"a": {"cmd": "sleep 600", "proxy": model.url}}})
            return launcher.chat("a", stream=True, **fields)

    ask.bodies = []
    return ask


def completing(*texts):
    return [*({"choices": [{"text": it}]} for it in texts), END]


@pytest.mark.parametrize("second", [[" Done", "."], ["Let me ", "look. Done."]])
def test_the_model_goes_on_from_its_text_and_a_repetition_is_left_out(ask, second):
    reply = ask([saying("Let me look."), TEXTLESS], completing(*second), tools=[PEEK])
    assert reply.said == ("", "Let me look. Done.", [], "stop")
    assert ask.bodies[1]["prompt"].endswith("Let me look.")


def test_after_a_prefill_it_starts_over_and_another_text_follows_the_first(ask):
    messages = [user("Go"), answer("Well.")]
    reply = ask(
        [saying("Let me look."), TEXTLESS], completing("Let ", "us see."), messages=messages
    )
    assert reply.said[1] == "Let me look.\n\nLet us see."


def test_a_reply_that_lost_its_end_is_an_error(ask):
    reply = ask([saying("First half of"), TEXTLESS], [TEXTLESS], [TEXTLESS])
    assert "does not match" in reply.events[-2]["error"]["message"]
