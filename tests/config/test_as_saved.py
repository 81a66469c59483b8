"""Configs as people save them: the clean file's result, or the line and the cause."""

import pytest

from launcher.backends.inspector import Inspector
from launcher.catalog import builder
from launcher.config.files import Source
from launcher.config.loader import load
from launcher.config.problems import ConfigError

CLEAN = """\
# A box
models:
  café:
    cmd: |
      server --port ${PORT} \\
        -m "/models/Größe 7b.gguf"
    ttl: 60
"""
MODEL = "models:\n  a:\n    hf: x\n"


@pytest.fixture
def build(tmp_path):
    def build(saved, name="c.yaml"):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return builder.build(load(Source(file), {}), Inspector())

    return build


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(CLEAN.encode(), id="clean"),
        pytest.param(CLEAN.replace("\n", "\r\n").encode(), id="CRLF"),
        pytest.param(CLEAN.replace("\n", "\r").encode(), id="CR"),
        pytest.param(CLEAN.replace(": ", ":\t").replace("60", "60\t").encode(), id="tabs between"),
        pytest.param(CLEAN.replace("60", '"60"').encode(), id="quoted number"),
        *(
            pytest.param((mark + CLEAN).replace("\n", "\r\n").encode(coding), id=coding + label)
            for coding in ("utf-8", "utf-16-le", "utf-16-be")
            for mark, label in (("", ""), ("\ufeff", " with a BOM"))
        ),
    ],
)
def test_the_same_model_comes_of(build, saved):
    entry = build(saved).entries["café"]
    assert entry.spec.command.argv == ("server", "--port", "${PORT}", "-m", "/models/Größe 7b.gguf")
    assert entry.ttl == 60


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("cp1252"), ":3: is not valid UTF-8; save the file as UTF-8"),
        (b"\xef\xbb\xbf" + CLEAN.encode("cp1252"), ":3: is not valid UTF-8"),
        (CLEAN.replace("\n", "\r").encode("cp1252"), ":3: is not valid UTF-8"),
        (CLEAN.encode().partition(b"\xa9")[0], ":3: is not valid UTF-8"),
        (CLEAN.encode("utf-16-be")[:-1], ":7: is not valid UTF-16-BE"),
        (MODEL + "\0\0\0\0", ":4: holds the control character U+0000"),
        (MODEL + "\tttl: 1\n", ":4: invalid YAML: found a tab"),
        ("models:\n\ta:\n\t\thf: x", "from line 2); indent with spaces, not tabs"),
        (f"```yaml\n{MODEL}```", "from line 1); remove the Markdown fence"),
        ('models: {a: {model: "C:\\models"}}', 'from line 1); in "...", a backslash starts'),
        ('models: {a: {model: "C:\\Users"}}', 'from line 1); in "...", a backslash starts'),
        ("models:\n  a:\n    hf:\xa0x\n    ttl: 1", ":3: holds U+00A0 NO-BREAK SPACE"),
        ("", "c.yaml: is empty"),
        ("\ufeff\r\n", "c.yaml: is empty"),
        (MODEL + "    aliases: b", ":4: models.a.aliases: expected a list; write [a, b]"),
        (MODEL + "    env: A=1", ":4: models.a.env: expected a list"),
        (MODEL + "apiKeys: sesame", ":4: apiKeys: expected a list"),
        (MODEL + "groups: {g: {members: a}}", ":4: groups.g.members: expected a list"),
        ("models:\n  a:\n    HF: x", ":3: models.a.HF: unknown key, ignored; did you mean hf?"),
        (
            "Macros: {m: 1}\nlogLevel: ${m}",
            ":1: Macros: unknown key, ignored; did you mean macros?",
        ),
        (MODEL + "    Macros: {m: 1}\n    name: ${m}", ":4: models.a.Macros: unknown key"),
        ("Models: {a: {hf: x}}\ndefaultModel: a", ":1: Models: unknown key, ignored; did you"),
        ("peers:\n  p:\n    Proxy: http://a.test", ":3: peers.p.Proxy: unknown key, ignored; did"),
        (MODEL + "matrix:\n  Vars: {v: a}\n  sets: {s: v}", ":5: matrix.Vars: unknown key"),
        ("models:\n  a:\n    model: ~no-such-user/x", ":3: models.a.model: no such home folder"),
    ],
)
def test_a_refusal_has_the_line_and_the_cause(build, saved, message):
    with pytest.raises(ConfigError) as refusal:
        build(saved)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (MODEL + "    TTL: 5", ":4: models.a.TTL: unknown key, ignored; did you mean ttl?"),
        (MODEL + "maxwait: 5", ":4: maxwait: unknown key, ignored; did you mean maxWait?"),
        (MODEL + "\xa0\xa0\xa0\xa0ttl: 5", ":4: holds U+00A0 NO-BREAK SPACE"),
        (MODEL + "    flags: -c\xa08192", ":4: holds U+00A0 NO-BREAK SPACE"),
        (
            "models:\n  a:\n    cmd: ~/llama-server ${PORT}",
            ":3: models.a.cmd: ~/llama-server is missing or not executable; no shell expands this",
        ),
        ("models: {a: {cmd: 'llama-server -m ~/a ${PORT}'}}", "~/a does not exist; no shell"),
    ],
)
def test_a_warning_has_the_line_and_the_cause(build, saved, message):
    assert message in "\n".join(map(str, build(saved).warnings))


def test_paths_with_spaces_accents_and_a_tilde(build, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoë b")
    saved = "models:\n  a: {model: 模型 7b.gguf}\n  b: {model: ~/é.gguf, flags: [--lora, ~/a b]}"
    entries = build(saved, name="mes modèles/c.yaml").entries
    assert f"{tmp_path}/mes modèles/模型 7b.gguf" in entries["a"].spec.command.argv
    assert {"/home/zoë b/é.gguf", "/home/zoë b/a b"} <= {*entries["b"].spec.command.argv}


def test_numbers_in_quotes(read):
    config = read("""
        startPort: '7000'
        maxQueue: "5"
        performance: {every: "10"}
        history: {maxAge: 1.5d}
        promptCache: {maxSize: "1024"}
        models: {a: {hf: x, ttl: "1.5", flags: {c: "8192", mlock: "1", mmap: "0"}}}
    """)
    settings, model = config.settings, config.settings.models["a"]
    assert (config.ports, settings.max_queue, model.ttl) == ({"a": 7000}, 5, 1.5)
    assert (settings.performance.every, settings.prompt_cache.max_size) == (10, 1024)
    assert settings.history.max_age == 36 * 3600
    assert model.flags == ["-c", "8192", "--mlock", "--no-mmap"]


def test_numeric_ids_are_their_spelling_wherever_they_stand(build):
    catalog = build("""
        models:
          3.10: {cmd: 's ${PORT} ${MODEL_ID}'}
          3.1: {cmd: 's ${PORT}', aliases: [1e3]}
          007: {cmd: 's ${PORT}'}
        matrix: {vars: {1: 007}, sets: {2: 3.10 & 1}}
        defaultModel: 3.10
    """)
    assert catalog.resolve(catalog.settings.default_model).spec.command.argv[-1] == "3.10"
    assert catalog.resolve("1e3").id == "3.1"
    assert catalog.policy("3.10", {"007", "3.1"}) == {"3.1"}


def test_a_link_that_leads_to_itself(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a.yaml").write_text(MODEL)
    (tmp_path / "c.yaml").symlink_to("c.yaml")
    with pytest.raises(ConfigError, match=r"c.yaml: cannot be read: Too many levels"):
        load(Source(tmp_path / "c.yaml", tmp_path / "files"), {})
