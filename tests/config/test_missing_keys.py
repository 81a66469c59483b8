"""A config that meant to have API keys, or a limit on one, is refused when it has none."""

import pytest

from launcher.config.files import Source
from launcher.config.loader import load
from launcher.config.problems import ConfigError
from tests.support.harness import run

# The variable and the accents shift the offsets of everything after them.
MODEL = "models:\n  a:\n    cmd: serve-éé😀 ${env.LONG} ${PORT}\n"
ENV = {"LONG": "x" * 50, "K": ""}


def refusal(read, text, **environ):
    with pytest.raises(ConfigError) as refused:
        read(MODEL + text, **ENV | environ)
    assert "sesame" not in str(refused.value)
    return str(refused.value)


@pytest.mark.parametrize("value", ["[sesame]", ""])
@pytest.mark.parametrize(
    ("slip", "where"),
    [
        *((f"{it}: %s", f"4: {it}") for it in ("apikeys", "API_KEYS", "api-keys", "apiKey")),
        *((f"{it}: %s", f"4: {it}") for it in ("apiKyes", "api_keys_file", "apiKeyFile")),
        *((f"{it}: %s", f"4: {it}") for it in ("keys", "authKeys", "apiTokens", "oldApiKeys")),
        *((f"{it}: %s", f"4: {it}") for it in ("keyFile", "keysFile")),
        ("apiKeys: []\napikeys: %s", "5: apikeys"),
        ("apikeys: &keys %s", "4: apikeys"),
        ("security:\n  apiKeys: %s", "5: security.apiKeys"),
        ("security:\n  cors:\n    apiKey: %s", "6: security.cors.apiKey"),
        ("    apiKeys: %s", "4: models.a.apiKeys"),
        ("    timeouts:\n      apiKeysFile: %s", "5: models.a.timeouts.apiKeysFile"),
        ("peers: {p: {proxy: 'http://p', models: [m], apiKeys: %s}}", "4: peers.p.apiKeys"),
        ("server:\n  auth:\n  - api_key: %s", "6: server.auth[0].api_key"),
        ("security: {apiKeys:sesame}  # %s", "4: security.apiKeys"),
    ],
)
def test_a_misspelt_or_misplaced_name_is_refused(read, slip, where, value):
    assert f"c.yaml:{where}: is misspelt or misplaced" in refusal(read, slip % value)


@pytest.mark.parametrize("blank", ["", "  "])
@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("apiKeys: [${env.K}]", "4: apiKeys"),
        ("apiKeys: [  # ours\r\n  ${env.K}\r\n]", "4: apiKeys"),
        ("apiKeys: ${env.K}", "4: apiKeys"),
        ("apiKeys:\n- ${env.K}", "5: apiKeys[0]"),
        ("shared: &keys [${env.K}]\napiKeys: *keys", "5: apiKeys"),
        ('apiKeysFile: "${env.K}"', "4: apiKeysFile"),
        ("apiKeys: []\napiKeysFile: ${env.K}", "5: apiKeysFile"),
        ("apiKeys:\n- key: sesame\n  models: ${env.K}", "6: apiKeys[0].models"),
        ("apiKeys: [{key: sesame, concurrencyLimit: ${env.K}}]", "4: apiKeys[0].concurrencyLimit"),
    ],
)
def test_an_empty_variable_is_named(read, text, where, blank):
    refusal(read, text, K="\t")
    said = refusal(read, text, K=blank)
    assert f"c.yaml:{where}" in said and "${env.K} is empty" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("apiKeys:\n# - sesame", "4: apiKeys: has no value"),
        ('macros: {m: "${env.K}"}\napiKeysFile: ${m}', "5: apiKeysFile: has no value"),
        ("apiKeys:\n- key: sesame\n  models:", "6: apiKeys[0].models: has no value"),
        ("apiKeys: [{key: sesame, models: [${env.K}]}]", "4: apiKeys[0].models: ${env.K} is empty"),
        ("apiKeys:\n- key: sesame\n  modles:", "6: apiKeys[0]: has an unknown field; did you mean"),
    ],
)
def test_an_empty_value_is_refused(read, text, message):
    assert f"c.yaml:{message}" in refusal(read, text)


@pytest.mark.parametrize("blank", ["", "\t"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('apiKeys: ["sesame-${env.K}"]', "4: apiKeys[0]"),
        ("apiKeys:\n- other\n- ${env.K}sesame", "6: apiKeys[1]"),
        ("apiKeys:\n- key: sesame${env.K}", "5: apiKeys[0].key"),
        ("apiKeys:\n- keyFile: keys/${env.K}/admin", "5: apiKeys[0].keyFile"),
        ("apiKeysFile: keys${env.K}", "4: apiKeysFile"),
        ("apiKeys: [sesame]\napiKeysFile: ${env.K}", "5: apiKeysFile"),
        ("shared: &key sesame${env.K}\napiKeys: [*key]", "4: apiKeys[0]"),
        ("macros: {m: 'sesame${env.K}', n: '${m}'}\napiKeys: ['${n}']", "5: apiKeys[0]"),
        ("macros: {m_a: '${env.K}', n: a}\napiKeys: ['sesame${m_${n}}']", "5: apiKeys[0]"),
    ],
)
def test_a_key_or_key_file_with_an_empty_variable_in_it_is_refused(read, text, message, blank):
    said = refusal(read, text, K=blank)
    assert f"c.yaml:{message}" in said
    assert blank or "${env.K} is empty" in said
    assert read(MODEL + text, **ENV | {"K": "set"})


def test_a_key_with_an_empty_macro_in_it_is_refused(read):
    text = "macros: {m: ''}\napiKeys: ['sesame${m}']"
    assert "c.yaml:5: apiKeys[0]: ${m} is empty" in refusal(read, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("macros:\n  m: x\n  apiKeys: sesame", "6: macros.apiKeys: is a macro that nothing uses"),
        ("macros:\n  apiKeysFile: sesame", "5: macros.apiKeysFile: is a macro"),
        ("    macros:\n      apiKeys: sesame", "5: models.a.macros.apiKeys: is a macro"),
        ("  b:\n    cmd: |\n      x ${PORT}\n      apiKeys: [sesame]", "5: models.b.cmd: has 'api"),
        ("  b:\n    cmd: >\n      x ${PORT}\n      apiKeys:\n      - sesame", "5: models.b.cmd"),
        ("macros:\n  m: |\n    x\n    apiKeysFile: sesame", "5: macros.m: has 'apiKeysFile:'"),
    ],
)
def test_a_setting_that_is_indented_too_far_is_refused(read, text, message):
    assert f"c.yaml:{message}" in refusal(read, text)
    assert read(MODEL + text + "\napiKeys: [other]", **ENV).settings.api_keys


@pytest.mark.parametrize("name", ["0.yaml", "z.yaml"])
@pytest.mark.parametrize(
    "text", ["apiKeys:", "apiKeys: [${env.K}]", "apiKeysFile: ''", "apiKeys: [k]\nhf: x/y"]
)
def test_another_file_does_not_hide_the_slip(tmp_path, name, text):
    (tmp_path / "base.yaml").write_text(MODEL + "apiKeys: []")
    (tmp_path / name).write_text(text)
    with pytest.raises(ConfigError, match=f"{name}:1: .*no API key would be left"):
        load(Source(directory=tmp_path), ENV)
    (tmp_path / "base.yaml").write_text(MODEL + "apiKeys: [sesame]")
    assert len(load(Source(directory=tmp_path), ENV).settings.api_keys) == 1


@pytest.mark.parametrize(
    "text",
    [
        "apiKeys: []  # ${env.K}",
        "apiKeys: [\n  # sesame\n]\ndefaultModel: ${env.K}",
        "<<: {logTimeFormat: '${env.K}', apiKeys: [], defaultModel: '${env.K}'}",
        "retired: {oldApiKeys: [sesame]}",
        "keys: [old]\napiKeys: [sesame]",
        "keys: []",
        "macros: {m: '', k: sesame}\napiKeys: ['sk-${k}']  # ${env.K}",
        "apiKeys: [{key: sesame, name: 'a${env.K}', concurrencyLimit: 1${env.K}}]",
        "macros: {apiKeys: x}\npeers: {p: {proxy: 'http://p', models: [m], apiKey: '${apiKeys}'}}",
        "    cmdStop: |\n      stop\n      # apiKeys: [sesame]",
        "apiKeys: [{key: sesame, models: []}]",
        "apiKeys:\napiKeysFile: keys",
        "    apiKey: sesame\n    aliases: [${env.K}]",
        "    macros: {apiKeys: x}\n    metadata: {apiKeys: [x]}\n    env: ['API_KEYS=${apiKeys}']",
        "    filters: {setParams: {api_keys: x}}",
        "  apiKeys: {hf: x/y, flags: {api-key-file: keys}}\nmacros: {apiKey: x, api_keys: y}",
        "peers: {p: {proxy: 'http://p', models: [m], apiKey: x, headers: {x-api-key: x}}}",
        "shared: &peer {apiKey: x}\npeers: {p: {<<: *peer, proxy: 'http://p', models: [m]}}",
        "retired: {p: {proxy: 'http://p', apiKey: x, metadata: {apiKeys: 2}}}",
    ],
)
def test_an_innocent_config_loads(read, text):
    assert "a" in read(MODEL + text, **ENV).settings.models


@pytest.mark.parametrize("command", [["check"], ["-validate"], ["-listen", "127.0.0.1:0"]])
def test_every_command_refuses(tmp_path, command):
    (tmp_path / "c.yaml").write_text(MODEL + "apiKeys: [${env.K}]\napikeys: [sesame]")
    done = run(*command, "-config", tmp_path / "c.yaml", env=ENV)
    said = done.stdout + done.stderr
    assert (done.returncode, "sesame" in said) == (1, False)
    assert "c.yaml:4: apiKeys: ${env.K} is empty" in said and "c.yaml:5: apikeys: is miss" in said
