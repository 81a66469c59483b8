"""What is reused after a swap, by plain, sliding-window and hybrid models on real builds."""

import shlex

import pytest

from tests.support.conversations import PEEK, answer, call, result, system, user
from tests.support.harness import CHAT, ENDLESS, standin
from tests.support.projector import picture, write_projector

RULES = "Follow the rules. " * 100  # A byte is a token.
FAMILIES = [
    ("window", "openai-gpt-oss-120b"),
    ("window", "google-gemma-4-31B-it"),
    ("hybrid", "Qwen3.5-4B"),
    ("plain", "Qwen-Qwen3-0.6B"),
]


def talk(name):
    return [system(RULES), user(f"{name} " * (1200 // len(name)))]


def next_turn(messages):
    return [*messages, answer("One", reasoning_content="Hmm."), user("More")]


def next_step(messages, size=20):
    name = f"call{len(messages):05}"
    step = answer("", reasoning_content="I will look. " * (size // 20), tool_calls=[call(name)])
    return [*messages, step, result(name, "x" * size)]


def ask(launcher, dialect, stream, rules, turns):
    """Sends alternating turns of text, and returns the share that the activity row calls reused."""
    messages = [(user, answer)[at % 2](text) for at, text in enumerate(turns)]
    path, fields = {
        "chat": (CHAT, {"messages": [system(rules), *messages]}),
        "messages": ("/v1/messages", {"system": rules, "messages": messages, "max_tokens": 99}),
        "responses": ("/v1/responses", {"instructions": rules, "input": messages}),
        "ollama": ("/api/chat", {"messages": [system(rules), *messages]}),
    }[dialect]
    reply = launcher.post(path, {"model": "a", "stream": stream, **fields})
    assert reply.status == 200, reply.text
    tokens = launcher.rows()[0]["tokens"]
    return tokens["cache_tokens"] / (tokens["cache_tokens"] + tokens["input_tokens"])


def check_every_dialect(box, flags):
    """Eight conversations each go on after a swap and after a restart, and each has a sibling."""
    ways = [(it, s) for it in ("chat", "messages", "responses", "ollama") for s in (False, True)]
    talks = {way: (f"{way} {RULES}", [f"{way} " * 10]) for way in ways}
    box.start(flags)
    assert max(ask(box.launcher, *way, *talks[way]) for way in ways) < 0.5
    shares = {}
    for interruption in ("swap", "restart"):
        if interruption == "swap":
            box.swap()
        else:
            box.launcher.stop()
            box.start(flags)
        for way, (rules, turns) in talks.items():
            turns += ["One", "More"]
            shares[interruption, *way] = ask(box.launcher, *way, rules, turns)
    box.swap()
    for way, (rules, _) in talks.items():
        shares["new session", *way] = ask(box.launcher, *way, rules, ["Hello"])
    print("least share:", min(shares.values()))
    assert {way: share for way, share in shares.items() if share < 0.9} == {}


def test_every_dialect_goes_on_where_it_was_on_one_slot(each_box):
    check_every_dialect(each_box, "-np 1")


@pytest.mark.corpus
@pytest.mark.parametrize("flags", ["", "-np 1"])
@pytest.mark.parametrize(("family", "template"), FAMILIES)
def test_so_it_does_with_published_templates(
    box, corpus, each_recent_server, family, template, flags
):
    box.binary = each_recent_server
    box.use(family, corpus / f"templates/{template}.jinja", pieces=())
    check_every_dialect(box, flags)
    check_a_tool_loop(box)


@pytest.mark.parametrize("flags", ["", "-np 2"])
def test_conversations_with_one_system_prompt_each_keep_their_own_part(each_box, flags):
    box, talks = each_box, [talk(name) for name in ("one", "two", "three")]
    box.start(flags)
    first = [box.reused(it) for it in talks]
    assert first[0] == 0 and min(first[1:]) > 0.35
    for has_swapped in (False, True, True):
        if has_swapped:
            box.swap()
        talks = [*map(next_turn, talks)]
        assert min(map(box.reused, talks)) > (0.95 if has_swapped else 0.8)
    assert box.reused([system(RULES), user("Hello")]) > 0.95
    box.swap()
    assert len(box.saved()) <= 2 * len(talks) + 2  # Older states have gone.


def check_a_tool_loop(box):
    messages = talk("loop")
    for _ in range(3):
        box.reused(messages := next_step(messages, 300), tools=[PEEK])
    box.swap()
    assert box.reused(messages, tools=[PEEK]) > 0.97  # The reply is regenerated.
    box.swap()
    messages = next_step(messages)
    assert box.reused(messages, tools=[PEEK]) > 0.9
    box.swap()
    box.reused(next_turn(messages), tools=[PEEK])
    # The loop's reasoning is dropped, so what came before the loop is all that can be reused.
    assert box.launcher.rows()[0]["tokens"]["cache_tokens"] > len(RULES) + 1200


def test_a_tool_step_a_regenerated_reply_and_a_turn_after_the_loop_start_warm(each_box):
    each_box.start()
    check_a_tool_loop(each_box)


def test_regenerating_again_and_again_keeps_the_cache_and_writes_nothing(each_box):
    box = each_box
    box.start()
    box.reused(messages := talk("same"))
    box.swap()
    written = box.metric('direction="written"')
    for _ in range(3):
        assert box.reused(messages) > 0.99 and box.reused(messages) > 0.8
        box.swap()
    assert box.metric('direction="written"') == written > 0
    assert box.reused(next_turn(messages)) > 0.95


def test_a_long_reply_that_is_not_sent_back_costs_nothing(each_box):
    box = each_box
    box.start()
    box.reused(messages := talk("long"), max_tokens=1200, **ENDLESS)
    box.swap()
    assert box.reused(next_turn(messages)) > 0.95


def test_a_side_request_that_adds_turns_does_not_cost_the_conversation(each_box):
    box, messages = each_box, talk("main")
    box.start()
    for each in (messages, [*messages, answer("One"), user("Sum this up. " * 40)]):
        box.reused(each)
        box.swap()
    assert box.reused(next_turn(messages)) > 0.95


@pytest.mark.parametrize("is_in_a_shell", [False, True])
def test_an_unedited_cmd_keeps_its_prompts(each_box, launch, is_in_a_shell):
    box = each_box
    command = f"{box.binary} -m {box.model} --port ${{PORT}} --jinja -c 8192 -t 1"
    command = f"sh -c {shlex.quote(f'cd / && exec {command}')}" if is_in_a_shell else command
    box.launcher = launch({"models": {"a": {"cmd": command}, "b": standin("b")}})
    box.reused(messages := talk("cmd"))
    box.swap()
    assert box.reused(next_turn(messages)) > 0.95


def test_two_conversations_that_do_not_fit_together_take_turns(each_box):
    box, talks = each_box, [[user(letter * 5000)] for letter in "ab"]
    box.start("-c 8192")
    assert max(map(box.reused, talks)) < 0.1
    for _ in range(2):
        talks = [*map(next_turn, talks)]
        assert min(map(box.reused, talks)) > 0.95


def test_conversations_that_fit_together_write_nothing_until_a_swap(box):
    talks = [[user(letter * 2000)] for letter in "abc"]
    box.start()
    for turn in range(3):
        talks = [*map(next_turn, talks)]
        assert [box.reused(it) > 0.95 for it in talks] == [turn > 0] * 3
    assert box.saved() == []


def test_a_draft_model_changes_nothing(each_box):
    box, talks = each_box, [talk("one"), [user("two " * 500)]]
    box.start(f"-np 1 -md {box.model} --spec-type draft-simple")
    for each in talks:
        box.reused(each)
    box.swap()
    assert min(box.reused(next_turn(it)) for it in talks) > 0.95


def test_keys_share_nothing_in_a_slot_or_in_a_file(each_box):
    box, messages = each_box, talk("secret")
    box.start(apiKeys=["first", "second"])

    def reused(key):
        return box.reused(messages, headers={"x-api-key": key})

    assert (reused("first"), reused("second")) == (0, 0)
    box.launcher.get("/unload", {"x-api-key": "first"})
    box.launcher.reload(box.config(apiKeys=["first", "second", "third"]))
    assert reused("third") == 0 and reused("first") > 0.95 and reused("second") > 0.95


def test_a_model_with_a_projector_keeps_its_pictures_where_the_build_can(each_box, tmp_path):
    box = each_box
    write_projector(projector := tmp_path / "projector.gguf")
    launcher = box.start(f"--mmproj {projector}")

    def looking_at(shade):
        return [user([picture(shade), {"type": "text", "text": "word " * 400}])]

    assert box.reused(looking_at(0)) == 0
    can_save = launcher.post("/upstream/a/slots/1?action=erase", {}).status == 200
    assert ("--no-mmproj" in launcher.log) != can_save
    box.swap()
    assert (box.reused(next_turn(looking_at(0))) > 0.95) == can_save
    assert box.notes().get("miss") == (None if can_save else "not possible on this build")
    assert box.reused(next_turn(looking_at(255))) < 0.1
