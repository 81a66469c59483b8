"""Whatever a config holds, it loads or is refused with its place."""

import json
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from launcher.catalog import policy
from launcher.config import argv, flags, scalars
from launcher.config.files import Source
from launcher.config.limits import SizeBudget
from launcher.config.loader import load
from launcher.config.problems import ConfigError, Location
from launcher.config.substitution import Macros
from launcher.config.tree import Node
from launcher.scheduler.policies import expressions
from launcher.scheduler.policies.matrix import MatrixPolicy
from tests.support import config_schema
from tests.support.harness import ROOT

EXAMPLES = [file.read_bytes() for file in sorted((ROOT / "configs").glob("*.yaml"))]
ODDITIES = [
    *(it.encode() for it in ("&a ", "*a", "<<: ", "? ", "- ", "---\n", "!!str ", "!%ed%a0%80 ")),
    *(it.encode() for it in ("${", "${PORT}", "${env.ODD}", '"\\ud800"', '"\\0"', "9" * 400)),
    *(it.encode() for it in ("1e99", "-1", "null", "true", "[]", "{}", "[[1]]", "{~: ~}", '""')),
    *(bytes([byte]) for byte in b"[]{}\t\r\n\"'\\~|>#:\0\xff"),
]


def texts(*pieces, max_size=8):
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    file = tmp_path_factory.mktemp("fuzz") / "c.yaml"

    def outcome(data):
        file.write_bytes(data)
        try:
            config = load(Source(file), {"ODD": "\udcff #", "HOME": "/home/a"})
            policy.build(config)
        except ConfigError as error:
            return error.problems
        return config.warnings()

    return outcome


def is_placed(problem):
    return problem.location.line > 0 or problem.text.startswith("is empty")


@settings(max_examples=300)
@given(
    st.sampled_from(EXAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.sampled_from(ODDITIES)), max_size=3),
)
@example(b"a: !%ed%a0%80 b", [])
@example(b"startPort: " + b"9" * 400, [])
@example(b"maxQueue: " + b"9" * 400, [])
@example(b"a: " + b"{" * 900, [])
@example(b"a: 1\nb: \0", [])
@example(b"upstream: {ignorePaths: ['(a)(?(+1)b)']}", [])
def test_a_damaged_config(outcome, data, edits):
    for fraction, length, oddity in edits:
        at = int(fraction * len(data))
        data = data[:at] + oddity + data[at + length :]
    assert all(map(is_placed, outcome(data)))


@settings(max_examples=500)
@given(
    st.sampled_from(sorted(config_schema.documented())),
    st.sampled_from([b"%s", b"[%s]", b"{a: %s}", b"{%s: 1}"]),
    st.sampled_from(ODDITIES),
)
def test_an_odd_value_under_any_key(outcome, key, shape, oddity):
    section = config = {"models": {"a": {"hf": "x"}}}
    *parents, last = key.replace("NAME", "a").replace("[]", "").split(".")
    for name in parents:
        section = section.setdefault(name, {})
    section[last] = "@"
    data = json.dumps(config).encode().replace(b'"@"', shape % oddity)
    assert all(map(is_placed, outcome(data)))


@settings(max_examples=300)
@given(texts("a", "é", " ", "\t", "'", '"', "\\a", "\\ ", "\\\\", '\\"', "\\'"))
def test_a_whole_line_splits_as_a_shell_would(line):
    try:
        expected = shlex.split(f"x {line}x")
    except ValueError:
        expected = None
    assume(expected)
    assert argv.split(f"x {line}x") == expected


@given(texts("a", " ", "\n", "\r", "'", '"', "\\", "#", "$", max_size=20))
def test_splitting_invents_no_text(command):
    rest = iter(command)
    assert all(letter in rest for letter in "".join(argv.split(command)).replace(" ", ""))


NAMES = st.sampled_from(["", "-", "c", "fa", "ts", "mmap", "no-x", "a b", "--lora", "-c 1", "on"])
FLAGS = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
)


@given(FLAGS)
def test_flags_of_any_shape_become_words_or_are_explained(given_flags):
    try:
        assert all(type(word) is str for word in flags.to_arguments(given_flags))
    except ValueError as error:
        assert re.search("is no flag name|expected a string", str(error))


MACRO_TEXT = texts("${a}", "${b}", "${c}", "${${c}}", "${", "$", "{", "}", "a", "b", max_size=3)
MACROS = st.dictionaries(st.sampled_from("abc"), MACRO_TEXT | st.sampled_from([1, True, "a"]))


@settings(max_examples=400)
@given(MACROS, MACROS, MACRO_TEXT)
@example({"a": "made", "c": "a"}, {}, "${${c}}")
def test_macros_agree_with_one_pass_for_each(shared, own, text):
    node = Node(f"<{text}>", Location(Path("c.yaml"), 1))
    expected = node.value
    for name, value in reversed((shared | own).items()):
        expected = expected.replace(f"${{{name}}}", scalars.as_macro_text(value))
    assert Macros(SizeBudget()).plus(shared).plus(own).applied_to(node, ("key",)).value == expected


@settings(max_examples=500)
@given(texts("a", "b", "a & b", "(b | c)", "&", "|", "(", ")", "+", " ", "/", "\n", max_size=5))
def test_a_set_is_solved_or_explained(text):
    try:
        expression = expressions.parse(text, str)
    except expressions.ExpressionError as error:
        assert re.search("at character|at the end|needs a name", str(error))
        return
    sets = dict.fromkeys(expressions.references(expression), "c") | {"the set": expression}
    victims = MatrixPolicy(expressions.in_solving_order(sets), {})("a", {"b", "stranger"})
    assert {"stranger"} <= victims <= {"b", "stranger"}
