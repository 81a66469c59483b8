import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.config import argv


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("{fa: on}", "-fa on"),
        ("{fa: true, flash-attn: false}", "-fa on --flash-attn off"),
        ("{jinja: true, mlock: yes, metrics: }", "--jinja --mlock --metrics"),
        ("{jinja: off, mmap: false, mlock: false}", "--no-jinja --no-mmap"),
        ("{reasoning-preserve: false, lzm: false}", "--no-reasoning-preserve -lzm off"),
        ("{ngl: 99, c: 0, ctx_size: 8192, temp: 0.70}", "-ngl 99 -c 0 --ctx-size 8192 --temp 0.70"),
        ("{-fmoe: true, --rpc: h:1, n: -1}", "-fmoe --rpc h:1 -n -1"),
        ("{ts: [3, 1], mlock: 1, mmap: 0}", "-ts 3,1 --mlock --no-mmap"),
        ("[--chat-template-kwargs, {a: false}]", """--chat-template-kwargs '{"a": false}'"""),
        ("{lora: [a b, c]}", "--lora 'a b' --lora c"),
        (
            "{chat-template-kwargs: {a: off, b: 1}}",
            """--chat-template-kwargs '{"a": "off", "b": 1}'""",
        ),
        ("[-fa, on, -c 8192, --alias, a b, -n, -1]", "-fa on -c 8192 --alias 'a b' -n -1"),
        ("""-fa on --alias 'a b'""", "-fa on --alias 'a b'"),
    ],
)
def test_flags_in_each_form(read, flags, expected):
    config = read(f"models:\n  a:\n    hf: x\n    flags: {flags}")
    assert config.settings.models["a"].flags == shlex.split(expected)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("a \\\n  # gone\n b # kept", ["a", "b", "#", "kept"]),
        (r"""'a\b' "c\d\"\$" e\ f""", ["a\\b", 'c\\d"$', "e f"]),
        ('a "" b"c d"e', ["a", "", "bc de"]),
        ("~ $HOME * | 'never closed", ["~", "$HOME", "*", "|", "never closed"]),
    ],
)
def test_a_command_splits_with_no_shell(command, expected):
    assert argv.split(command) == expected


@given(st.lists(st.text(st.characters(exclude_characters="\n"))))
def test_splitting_undoes_shell_quoting(words):
    assert argv.split(shlex.join(words)) == words
