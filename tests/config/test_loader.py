import pytest

from launcher.config.files import Source
from launcher.config.loader import load
from launcher.config.problems import ConfigError


def test_macros_expand_last_first_and_ports_go_by_byte_order(read):
    config = read("""
        startPort: "7000"
        macros: {bin: server, base: "${bin} --port ${PORT} -a ${MODEL_ID}", seconds: 30, one: 1.0}
        models:
          b: {cmd: "${base} ${one}", ttl: "${seconds}", macros: {bin: other}}
          Z: {cmd: "${base} $HOME ${X:-y}", name: "on ${PORT}"}
          fixed: {cmd: server, proxy: "http://localhost:1"}
    """)
    models = config.settings.models
    assert (models["b"].cmd, models["b"].ttl) == ("other --port ${PORT} -a b 1", 30)
    assert models["Z"].cmd == "server --port ${PORT} -a Z $HOME ${X:-y}"
    assert (config.ports, models["Z"].name) == ({"Z": 7000, "b": 7001}, "on 7000")


def test_scalars_keep_their_spelling_and_words_stay_words(read):
    config = read("""
        shared: &shared {hf: a/b, unlisted: yes, ttl: 1_000}
        models:
          3.10: {<<: *shared, ttl: , aliases: [007, on], metadata: {a: no, b: 1e5, c: 010, d: 1:30}}
    """)
    model = config.settings.models["3.10"]
    assert (model.aliases, model.unlisted, model.ttl) == (["007", "on"], True, -1)
    assert model.metadata == {"a": "no", "b": 100000.0, "c": 8, "d": "1:30"}


def test_environment_variables_work_anywhere_and_stay_text(read):
    config = read(
        """
        # ${env.UNSET} is only mentioned here
        apiKeys: [${env.KEY}, "${env.KEY}"]
        globalTTL: ${env.TTL}
        """,
        KEY="""a"b'c\\d:#*{""",
        TTL="60",
    )
    assert [it.key for it in config.settings.api_keys] == ["""a"b'c\\d:#*{"""] * 2
    assert config.settings.global_ttl == 60


def test_a_variable_may_hold_a_list(read):
    config = read("apiKeys: [${env.KEYS}]", KEYS="sk-a@1,sk:b, c!d")
    assert [it.key for it in config.settings.api_keys] == ["sk-a@1", "sk:b", "c!d"]


def test_a_whole_number_is_sent_as_an_integer(read):
    config = read("models: {a: {hf: x, filters: {setParams: {n: 4e3, p: 0.5, big: 1e30}}}}")
    assert repr(config.settings.models["a"].filters.set_params) == repr(
        {"n": 4000, "p": 0.5, "big": 1e30}
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models:\n  a:\n    hf: x\n    ttl: 5m", "4: models.a.ttl: expected a plain number"),
        ("models:\n  a:\n    hf: x\n    ttl: -2", "4: models.a.ttl: must be greater than"),
        ("models:\n  a:\n    hf: x\n    aliases: b", "4: models.a.aliases: expected a list"),
        (
            "models:\n  a:\n    hf: x\n    env:\n    - A=1\n    - B",
            "6: models.a.env[1]: expected NAME=",
        ),
        ("models:\n  a:\n    hf: x\n    backend: vulcan", "4: models.a.backend: .*mean vulkan"),
        ("models:\n  a:\n    hf: x\n    flags: --port 1", "4: models.a.flags: --port: .*remove"),
        ("models:\n  a:\n    hf: x\n    model: y", "3: models.a.hf: cannot stand beside model"),
        ("models:\n  a:\n    hf: x\n    proxy: localhost", "4: models.a.proxy: expected a URL"),
        ("models:\n  a:\n    hf: x\n    fixups: some", "4: models.a.fixups: expected auto, off"),
        ("models:\n  a:\n    Model: x", "2: models.a: needs 'model: FILE.gguf'.*found 'Model'"),
        ("models:\n  a: x.gguf", "2: models.a: expected indented"),
        ("models:\n  a:\n    cmd: server", "3: models.a.cmd: names no port; add '--port"),
        ("models:\n  a:\n    cmd: s ${port}", r"3: models.a.cmd: unknown macro .*mean \${PORT}"),
        (
            "models:\n  a:\n    cmd: s\n    proxy: http://h:${PORT}",
            "4: models.a.proxy: .*add '--port",
        ),
        ("models:\n  a: {hf: x}\n  a: {hf: y}", "3: models.a: already set on line 2"),
        ("models:\n  a: {hf: x, aliases: [z]}\n  b: {hf: x, aliases: [z]}", "3: .*alias of a too"),
        ("macros:\n  a: ${b}\n  b: x\nlogLevel: ${a}", "4: logLevel: .*declare b first"),
        ("macros:\n  PORT: 1", "2: macros.PORT: this name is built in"),
        ("apiKeys:\n- ${env.NOPE}", r"2: apiKeys[0]: \${env.NOPE} is not set; export NOPE"),
        ("apiKeys: [two words]", "1: apiKeys[0].key: a key cannot be empty or hold spaces"),
        ("backends:\n  mine: {env: [A=1]}", "2: backends.mine: needs 'binary"),
        ("models:\n\ta: 1", "2: invalid YAML: .*spaces, not tabs"),
        ("models: *nowhere", "1: models: no anchor &nowhere"),
        ("- a", "1: expected 'key: value' lines"),
        ("# nothing", " is empty"),
    ],
)
def test_an_error_names_the_file_line_key_and_mend(read, text, message):
    with pytest.raises(ConfigError, match="c.yaml:" + message.replace("[", r"\[")):
        read(text)


def test_keys_that_do_nothing_are_warned_of(read):
    config = read("""
        globalTtl: 5
        models:
          a:
            cmd: server ${PORT}
            flags: -c 1
            timeouts: {idleConn: 5}
        retries: 1
    """)
    assert [str(warning).partition("c.yaml:")[2] for warning in config.warnings()] == [
        "1: globalTtl: unknown key, ignored; did you mean globalTTL?",
        "7: retries: has no effect here; put it under each model that needs it",
        "6: models.a.timeouts.idleConn: a llama-swap key that has no effect here: "
        "a connection is closed once it has been idle for a second",
        "5: models.a.flags: has no effect beside cmd; put it in the command",
    ]


def test_a_directory_merges_whole_configs_and_single_models(tmp_path):
    (tmp_path / "00-base.yaml").write_text("macros: {size: 4096}\napiKeys: [one]")
    (tmp_path / "10-more.yml").write_text("apiKeys: [two]\nmodels: {b: {hf: x/y}}")
    (tmp_path / "qwen-3.5.yaml").write_text("model: q.gguf\nflags: -c ${size}")
    (tmp_path / "empty.yaml").touch()
    (tmp_path / ".#lock.yaml").symlink_to("nowhere")
    settings = load(Source(directory=tmp_path), {}).settings
    assert ([it.key for it in settings.api_keys], list(settings.models)) == (
        ["one", "two"],
        ["b", "qwen-3.5"],
    )
    assert settings.models["qwen-3.5"].flags == ["-c", "4096"]

    (tmp_path / "b.yaml").write_text("hf: again/again")
    with pytest.raises(ConfigError, match=r"b.yaml:1: models.b: already defined at .*more.yml:2"):
        load(Source(directory=tmp_path), {})


def test_files_that_say_1_and_true_disagree(tmp_path):
    (tmp_path / "a.yaml").write_text("macros: {m: 1}")
    (tmp_path / "b.yaml").write_text("macros: {m: true}")
    with pytest.raises(ConfigError, match="has another value"):
        load(Source(directory=tmp_path), {})
