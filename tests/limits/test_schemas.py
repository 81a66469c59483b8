"""Schemas, conversations and replies that are made to cost a lot, under a cap on what they may."""

import json
import socket

import pytest

from launcher.chat import codec, nesting, sse, tools
from launcher.chat.events import Text, joined
from launcher.errors import ApiError
from launcher.fixups import registry
from launcher.fixups.base import ModelTraits, repair
from launcher.fixups.replies import review
from launcher.fixups.replies.scanner import LONGEST_HELD
from launcher.fixups.schemas import walk
from tests.dialects.checking import chunk
from tests.fixups.test_replies import TAGGED, new_passage, run
from tests.support.capped import cap, capped
from tests.support.conversations import answer, call, result, system, text, user
from tests.support.harness import HELLO

INTEGER = {"type": "integer"}
FOR_SCHEMAS = [name for name in registry.NAMES if name.startswith(("schema-", "keyword-"))]


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def holding(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


def defining(*definitions):
    return holding(p=ref(0)) | {"$defs": {str(n): it for n, it in enumerate(definitions)}}


def chain(length, link):
    return defining(*(link(ref(n + 1)) for n in range(length)), INTEGER)


def nested(depth, wrap, schema=INTEGER):
    for _ in range(depth):
        schema = wrap(schema)
    return holding(p=schema)


def wide(count, make=lambda n: INTEGER):
    return holding(**{f"p{n}": make(n) for n in range(count)})


def as_tools(schema, count=1):
    return {"tools": [tools.declare(f"t{n}", "", schema) for n in range(count)]}


def as_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def fix(*names, **request):
    fixups = registry.chain({*registry.RULES, *names})
    repaired = repair({"messages": HELLO, **request}, fixups, ModelTraits())
    assert not repaired.failed
    return repaired


def extending(base):
    return {"allOf": [base, holding(z=INTEGER)]}


TOO_MUCH = {
    "128 levels": lambda: nested(64, lambda it: holding(a=it)),
    "100,000 objects": lambda: wide(100_000),
    "20,000 choices": lambda: chain(40, lambda it: {"anyOf": [it, it]}),
    "100 unions": lambda: chain(101, lambda it: it),
    "leads back to itself": lambda: defining(holding(a=extending(ref(0)))),
    "through 1,000 others": lambda: chain(501, lambda it: holding(a=it)),
    "too many rules": lambda: chain(60, lambda it: holding(a=extending(it), b=extending(it))),
    "too many optional properties": lambda: wide(1000) | {"required": []},
    "too many repetitions": lambda: wide(3000, lambda n: {"type": "string", "maxLength": 1999}),
    "too many `$ref` targets": lambda: (
        wide(5000, ref) | {"$defs": {str(n): INTEGER for n in range(5000)}}
    ),
    "4 MiB copied": lambda: (
        wide(50, lambda n: {"$ref": "#/definitions/a" + "/anyOf/0" * (n + 1)})
        | {
            "definitions": {
                "a": nested(50, lambda it: {"anyOf": [it]}, {"title": "x" * 10**6})["properties"][
                    "p"
                ]
            }
        }
    ),
}
DEMANDING = {
    "nested": nested(62, lambda it: holding(a=it)),
    "doubling properties": chain(60, lambda it: holding(a=it, b=it)),
    "doubling choices": chain(12, lambda it: {"anyOf": [it, it]}),
    "doubling allOf": chain(60, lambda it: holding(a={"allOf": [it]}, b={"allOf": [it]})),
    "pydantic's recursion": defining(
        {"properties": {"next": {"allOf": [ref(0)], "description": "The next"}}}
    ),
    "mutual recursion": defining(holding(a={"anyOf": [INTEGER, ref(1)]}), holding(b=ref(0))),
    "an empty cycle": defining(ref(1), ref(0)),
    "a union that holds itself": defining({"anyOf": [ref(0), INTEGER]}),
    "a repeated type": nested(40, lambda it: holding(a=it) | {"type": ["object", "object"]}),
    "two types": nested(40, lambda it: holding(a=it) | {"type": ["string", "integer"]}),
    "quoted constraints": nested(
        30, lambda it: {"type": "object", "anyOf": [{"additionalProperties": it}]}
    ),
    "OpenAPI's components": holding(p={"$ref": "#/components/A"})
    | {"components": {"A": holding(b={"$ref": "#/components/B"}), "B": {"pattern": "(?=a)"}}},
}


@pytest.mark.parametrize("place", [as_tools, as_format])
@pytest.mark.parametrize("cause", TOO_MUCH)
@capped
def test_a_schema_past_a_limit_is_refused_with_the_cause(cause, place):
    with pytest.raises(ApiError) as refusal:
        fix(**place(TOO_MUCH[cause]()))
    assert refusal.value.status == 400
    assert cause in refusal.value.message


@capped
def test_the_limits_are_for_all_tools_together():
    ordinary = wide(10) | {"required": []}
    assert len(fix(*FOR_SCHEMAS, **as_tools(ordinary, 1000)).request["tools"]) == 1000
    with pytest.raises(ApiError, match="too many tools"):
        fix(**as_tools(holding(), 3001))
    with pytest.raises(ApiError, match="too many rules"):
        fix(**as_tools(wide(1000), 31))


@pytest.mark.parametrize("name", DEMANDING)
@capped
def test_a_demanding_schema_stays_in_proportion(name):
    request = as_tools(DEMANDING[name]) | as_format(DEMANDING[name])
    assert len(codec.dumps(fix(*FOR_SCHEMAS, **request).request)) < 20 * len(codec.dumps(request))


@pytest.mark.parametrize(
    "fields",
    [
        as_tools(chain(9, lambda it: holding(a=it, b=it)), 300),
        as_tools(wide(50, lambda n: ref(0)) | {"$defs": {"0": wide(90)}}, 8),
        as_tools(wide(4000, lambda n: ref(0)) | {"$defs": {"0": {"title": "x" * 10**6}}}),
        as_tools(chain(15, lambda it: nested(25, lambda inner: holding(a=inner), it))),
    ],
    ids=["many tools", "many rules", "long text", "deep"],
)
@capped
def test_references_stay_where_inlining_would_make_too_much(fields):
    fixups = registry.chain({"schema-inline-refs"})
    repaired = repair({"messages": HELLO, **fields}, fixups, ModelTraits())
    assert (repaired.applied, repaired.failed) == ([], ())


@capped
def test_many_definitions_of_one_name_are_kept_apart():
    schema = wide(500, lambda n: ref("Own") | {"$defs": {"Own": {"const": n}}})
    (root,) = walk.each_root(fix(**as_tools(schema)).request)
    found = [walk.resolve(it["$ref"], root)["const"] for it in root["properties"].values()]
    assert found == [*range(500)]


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("an empty cycle", False), ("a union that holds itself", False), ("mutual recursion", True)],
)
def test_a_ref_that_leads_straight_back_to_itself_becomes_a_description(name, is_kept):
    (root,) = walk.each_root(fix(**as_tools(DEMANDING[name])).request)
    assert ('"$ref":' in json.dumps(root["$defs"])) == is_kept


def test_a_real_server_survives_all_of_them(launch, llama, each_server):
    launcher = launch({"models": {"m": llama("Hi.", binary=each_server)}})
    assert launcher.chat("m").status == 200
    before = launcher.tree()
    cap(launcher.process.pid)
    for cause, make in TOO_MUCH.items():
        refused = launcher.chat("m", **as_tools(make()))
        assert (refused.status, cause in refused.error) == (400, True)
    for name, schema in DEMANDING.items():
        for place in (as_tools, as_format):
            assert launcher.chat("m", max_tokens=4, **place(schema)).status == 200, name
    assert all(process.is_running() for process in before)


def corrections(schema, arguments):
    function = {"name": "t0", "arguments": json.dumps(arguments)}
    calls = [{"id": str(n), "type": "function", "function": function} for n in range(200)]
    return review.corrections(as_tools(schema), answer("", tool_calls=calls))


SLOW, BAIT = "^(a+)+$", "a" * 60 + "!"
DIALECT = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("schema", "arguments"),
    [
        (holding(p={"pattern": SLOW}), {"p": BAIT}),
        (holding(p=DIALECT | {"pattern": SLOW}), {"p": BAIT}),
        ({"patternProperties": {SLOW: {}}, "additionalProperties": False}, {BAIT: 1}),
        ({"patternProperties": {SLOW: {}}, "unevaluatedProperties": False}, {BAIT: 1}),
        (chain(60, lambda it: {"anyOf": [it, it]}), {"p": "no integer"}),
        (defining(ref(1), ref(0)), {"p": 1}),
        (holding(p={"uniqueItems": True}), {"p": [{"a": n} for n in range(20_000)]}),
    ],
)
@capped
def test_a_call_that_cannot_be_checked_in_time_passes(schema, arguments):
    assert corrections(schema, arguments) == []


@capped
def test_a_remote_reference_is_not_fetched_and_the_rest_is_checked():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = {"$ref": f"http://127.0.0.1:{listener.getsockname()[1]}/schema"}
        told = corrections(DIALECT | holding(p=remote, q=INTEGER), {"p": 1, "q": "one"})
        assert "at $.q" in told[1]["content"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("depth", [nesting.DEEPEST + 1, 1000, 100_000])
@capped
def test_json_that_is_nested_deeply_inside_a_string_is_kept(depth):
    lists, objects = "[" * depth + "]" * depth, '{"type":' * depth + '"\\ud83d"' + "}" * depth
    calls = [{"id": it[0], "function": {"name": "t0", "arguments": it}} for it in (lists, objects)]
    fields = as_tools(holding(type=INTEGER)) | {"messages": [answer("", tool_calls=calls)]}
    sent = codec.dumps_text(fix(*FOR_SCHEMAS, **fields).request)
    assert lists in sent
    assert "}" * depth in sent
    leaked = f'<tool_call>{{"name": "peek", "arguments": {{"list": {lists}}}}}</tool_call>'
    assert run([{"content": leaked}]) == ("", leaked, [])
    xml = f"<function=peek><parameter=list>{lists}</parameter></function>"
    assert run([{"content": xml}])[2] == [("peek", {"list": lists})]


WORDS = "word " * 100


@pytest.mark.parametrize(
    ("turn", "name"),
    [
        (lambda n: user(WORDS), "merge-turns"),
        (lambda n: user([text(WORDS)], **{f"own{n}": 1}), "merge-turns"),
        (lambda n: system(WORDS), "late-system"),
        (lambda n: answer(WORDS, reasoning_content="Hm", tool_calls=[call(str(n))]), "join-calls"),
        (lambda n: result(str(n), WORDS), "calls-as-text"),
    ],
)
@capped
def test_a_great_many_turns_are_merged(turn, name):
    merged = fix(name, messages=[user("Hi"), *map(turn, range(40_000))])
    assert name in merged.applied
    assert codec.dumps_text(merged.request).count(WORDS) == 40_000


@pytest.mark.parametrize(
    ("opening", "filler"),
    [
        ("", " "),
        ('<tool_call>{"name": "peek", "arguments": {"path": "', "a"),
        ("<function=peek><parameter=path>", "<tool_call>"),
        ("<|channel|>commentary to=functions.peek<|message|>", "a"),
    ],
)
@capped
def test_text_is_held_back_only_so_far_and_none_is_lost(opening, filler):
    reply, passage = opening + filler * (LONGEST_HELD * 5 // 4 // len(filler)), new_passage()
    pieces = (chunk(content=reply[at : at + 64]) for at in range(0, len(reply), 64))
    said = "".join(joined(passage.feed(piece), Text) for piece in pieces)
    assert len(said) >= LONGEST_HELD
    assert said + joined(passage.events([chunk("stop")]), Text) == reply


@capped
def test_a_great_many_calls_and_parameters_are_rescued():
    assert len(run([{"content": TAGGED * 10_000}])[2]) == 10_000
    parameters = "".join(f"<parameter=p{n}>a</parameter>" for n in range(30_000))
    ((_, arguments),) = run([{"content": f"<function=peek>{parameters}</function>"}])[2]
    assert len(arguments) == 30_000


@capped
def test_an_event_that_never_ends_is_an_error():
    framer, piece = sse.Framer(), b"x" * 4096
    assert not any(framer.feed(piece) for _ in range(sse.LONGEST_EVENT // len(piece)))
    with pytest.raises(ApiError, match="over 64 MiB"):
        framer.feed(piece)
