"""Each limit on a config, from both sides, in a process with capped memory and CPU time."""

import json
import os
import resource
import subprocess
import sys

import pytest

from launcher.config import limits
from tests.support.harness import COMMAND, ROOT

MODEL = "models: {a: {cmd: 'true ${PORT}'}}\n"


def capped(*command, env=None):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    environment = os.environ | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, preexec_fn=cap, cwd=ROOT, env=environment
    )


@pytest.fixture
def check(tmp_path):
    def check(*texts, env=None):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.yaml").write_text(text)
        return capped(*COMMAND, "check", "-config-dir", tmp_path, "-json", env=env)

    return check


def refusal(checked):
    assert (checked.returncode, "Traceback" in checked.stderr) == (1, False), checked.stderr[-999:]
    return checked.stderr


def models(checked):
    assert checked.returncode == 0, checked.stderr[-999:]
    return json.loads(checked.stdout)["models"]


def lines(pattern, count):
    """`@` counts from 1, and `^` from 0."""
    return "".join(
        pattern.replace("@", str(n + 1)).replace("^", str(n)) + "\n" for n in range(count)
    )


def test_the_size_of_all_files_together(check):
    half = "#" * (limits.MAX_BYTES // 2 - len(MODEL)) + "\n"
    assert "a" in models(check(half + MODEL, half))
    assert "2.yaml:3: takes the config's files past 4 MiB" in refusal(
        check(half + MODEL, half, f"\n\n{half}")
    )


def test_a_huge_file_is_not_read_whole(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(8 << 30)
    checked = capped(*COMMAND, "check", "-config", tmp_path / "weights")
    assert "weights:1: takes the config's files past 4 MiB" in refusal(checked)
    (tmp_path / "weights").unlink()


def test_the_number_of_files(check):
    files = [MODEL, *[""] * (limits.MAX_FILES - 1)]
    assert "a" in models(check(*files))
    assert "has more than 10,000 YAML files" in refusal(check(*files, ""))


def test_nesting_up_to_the_limit(check):
    assert "a" in models(check(f"{MODEL}x: {'[' * 64}{']' * 64}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("x: " + "[" * 900, "1: x[0][0]: nested more than 64 levels", id="lists"),
        pytest.param("x: " + "{a: " * 10**5, "1: x.a.a: nested more than 64", id="mappings"),
        pytest.param("x:\n" + "- " * 10**6, "2: x[0][0]: nested more than 64", id="dashes"),
        pytest.param("x: " + "{" * 900, "1: x: a key must be text", id="keys in keys"),
        pytest.param(
            "k0: &k0 x\n" + lines(f"k@: &k@ {'[' * 40}*k^{']' * 40}", 50),
            "3: k2[0][0]: with *k1, nested more than 64",
            id="nesting through aliases",
        ),
        pytest.param("\nx: &x [*x]", "2: x[0]: *x is inside &x", id="recursive alias"),
        pytest.param("\nx: &x {<<: *x}", "2: x.<<: *x is inside &x", id="recursive merge"),
        pytest.param(
            "k0: &k0 x\n" + lines(f"k@: &k@ [{'*k^, ' * 10}]", 9),
            "7: k6[1]: the alias *k5 takes the config past 250,000 keys and values",
            id="billion laughs",
        ),
        pytest.param(
            "k0: &k0 {a: 1}\n" + lines(f"k@: &k@ {{<<: [{'*k^, ' * 10}]}}", 9),
            "6: k5.<<[6]: the alias *k4 takes the config past 250,000 keys and values",
            id="billion merges",
        ),
        pytest.param(
            f"x: &x {'x' * 10**6}\napiKeys: [{'*x, ' * 10**5}]",
            "2: apiKeys[7]: the alias *x takes the config past 8 MiB of text",
            id="aliases of long text",
        ),
        pytest.param(
            f"x: [{'a,' * 10**6}]",
            "1: x[249997]: this value takes the config past 250,000 keys and values",
            id="values",
        ),
        pytest.param(lines("%TAG !a@! b", 10**5), "65: more than 64 %TAG lines", id="directives"),
        pytest.param(
            "logLevel: ${m99}\nmacros:\n  m0: x\n" + lines("  m@: ${m^}${m^}", 99),
            "1: logLevel: ${m82} expands to more than 1 MiB",
            id="doubling macros",
        ),
        pytest.param(
            f"macros: {{m: {'x' * 10**6}}}\napiKeys:\n" + lines("- ${m}", 10**4),
            "10: apiKeys[7]: ${m} takes the config past 8 MiB of text",
            id="many uses of a long macro",
        ),
        pytest.param(
            "logLevel: ${m257}\nmacros:\n  m0: x\n" + lines("  m@: ${m^}", 257),
            "1: logLevel: uses more than 256 different macros",
            id="macros in one value",
        ),
        pytest.param(
            "logLevel: ${b}\nmacros:\n  a: ${b}${b}\n  b: ${a}${a}",
            "1: logLevel: ${b} is used by a macro above it; declare b first, or end the cycle",
            id="cycle of macros",
        ),
        pytest.param(
            f"{MODEL}matrix:\n  sets:\n    s: {'(' * 10**6}",
            "4: matrix.sets.s: has parentheses more than 64 deep",
            id="parentheses",
        ),
        pytest.param(
            f"{MODEL}matrix:\n  sets:\n" + lines(f"    s@: a{'|a' * 9999}", 100),
            "6: matrix.sets.s3: takes the sets past 20,000 names",
            id="matrix",
        ),
        pytest.param(
            f"{MODEL}selectors: {{s: {{strategy: pin, targets: [{'a,' * 257}]}}}}",
            "2: selectors.s.targets: List should have at most 256 items",
            id="targets",
        ),
        pytest.param(
            f"models: {{a: {{hf: x, flags: {{? {'f' * 10**6}: [{'1,' * 10**5}]}}}}}}",
            "1: models.a.flags: 'fff",
            id="a long flag, repeated",
        ),
    ],
)
def test_past_a_limit_the_line_and_cause_are_named(check, text, message):
    assert f"0.yaml:{message}" in refusal(check(text))


def test_aliases_are_counted_over_all_files(check):
    text = f"x: &x [{'a,' * 1000}]\ny: [{'*x,' * 150}]"
    assert "1.yaml:2: y[97]: the alias *x takes the config past" in refusal(check(text, text))


@pytest.mark.parametrize("letter", ["x", "#"])
def test_many_uses_of_a_long_variable(check, letter):
    checked = check(MODEL + "logLevel: " + "${env.LONG}" * 10**5, env={"LONG": letter * 10**5})
    assert "0.yaml:2: ${env.LONG} takes the config past 8 MiB" in refusal(checked)


def test_only_the_first_problems_are_worked_out(check):
    text = "models:\n" + lines("  model-@: {hf: x}", 3000)
    told = refusal(check(text + "groups:\n g:\n  members:\n" + lines("  - modle-@", 3000)))
    assert "did you mean model-1?" in told
    assert told.splitlines()[20].endswith("any further ones are not shown")


def test_thousands_of_models_macros_and_chained_sets(check):
    macros = "macros:\n" + lines("  p@: 'true ${PORT} @'", 6000)
    entries = "models:\n" + lines("  m@: {cmd: '${p@}'}", 6000)
    matrix = "matrix:\n sets:\n  s0: m1\n" + lines("  s@: m@ | +s^", 6000)
    assert models(check(macros + entries + matrix))["m6000"]["argv"][2] == "6000"


def test_a_long_list_of_merges(check):
    assert "a" in models(check(f"{MODEL}x:\n  <<:\n" + lines("  - {k@: 1}", 80_000)))


@pytest.mark.parametrize(
    "word",
    [
        pytest.param("TOKEN" * 10**5 + "FILE=abcdefgh", id="name of a secret"),
        pytest.param("://a:" * 10**5, id="password in a URL"),
        pytest.param("${a" * 10**5, id="open references"),
        pytest.param("\\'" * 10**5, id="escapes"),
    ],
)
def test_a_long_argument_causes_no_backtracking(check, word):
    argv = models(check(f"models:\n  a:\n    cmd: |\n      true ${{PORT}} {word}"))["a"]["argv"]
    assert argv[2] == word.replace("\\", "")


def test_choosing_among_many_victims_of_different_sizes():
    script = """
from launcher.scheduler.policies.capacity import Tenant, cheapest_relief
sizes = {f"m{n}": 2**40 + 2**n for n in range(40)}
tenants = {model: Tenant({"gpu": size}) for model, size in sizes.items()}
print(len(cheapest_relief({"gpu": 20 * 2**40}, tenants)))
"""
    assert capped(sys.executable, "-c", script).stdout == "20\n"
