import json
import os
import re
import socket
import subprocess

import pytest

from launcher.cli.parser import parse
from tests.support.harness import ROOT, run

INSTALLED = {"XDG_DATA_HOME": str(ROOT / ".cache/data"), "XDG_CACHE_HOME": str(ROOT / ".cache")}


@pytest.mark.parametrize(
    ("arguments", "address", "watch"),
    [
        ("serve -config c", ("127.0.0.1", 8080), False),
        ("-config c", (None, 8080), False),
        ("-config c -tls-cert-file a -tls-key-file b", (None, 8443), False),
        ("--config=c -listen=[::1]:9 -watch-config", ("::1", 9), True),
        ("--watch-config=false -config-dir d --listen localhost:9", ("localhost", 9), False),
    ],
)
def test_llama_swaps_flags_and_default_address(arguments, address, watch):
    parsed = parse(arguments.split())
    assert (parsed.command, parsed.listen, parsed.watch_config) == ("serve", address, watch)


def test_an_empty_flag_is_as_good_as_none():
    assert parse(["-config=c", "-config-dir=", "-listen="]) == parse(["-config=c"])
    assert parse(["doctor", "-config=", "-config-dir=d", "-listen="]).listen == ("127.0.0.1", 8080)


def test_exit_codes(tmp_path):
    assert run("-help").returncode == run("ps", "-help").returncode == 0
    assert re.fullmatch(r"version: \S+ \(.+\), built at .+\n", run("-version").stdout)
    for bad_flags in (
        ["-nope"],
        ["-config", "c", "-listen", "8080"],
        ["-listen=:1", "serve", "-config=c"],
    ):
        assert run(*bad_flags).returncode == 2
    assert run("-config=c", "-tls-key-file=k").returncode == 1
    missing = run("-config", tmp_path / "c.yaml")
    assert missing.returncode == 1
    assert missing.stderr.endswith("c.yaml: cannot be read: No such file or directory\n")


def test_validate_checks_the_config_and_exits(tmp_path):
    (tmp_path / "c.yaml").write_text("models: {a: {cmd: 'absent ${PORT}'}}")
    valid = run("-config", tmp_path / "c.yaml", "-validate")
    assert (valid.returncode, valid.stdout) == (0, "config is valid: 1 models, 0 peers\n")
    (tmp_path / "c.yaml").write_text("models: {a: {cmd: 'absent ${PORT}', ttl: -2}}")
    assert run("-validate", "-config", tmp_path / "c.yaml").returncode == 1


def test_a_taken_address_is_a_plain_error(tmp_path):
    (tmp_path / "c.yaml").write_text("models: {}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = run("serve", "-config", tmp_path / "c.yaml", "-listen", address)
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: cannot listen on {address}: Address already in use")


def test_check_prints_each_exact_command_line(tmp_path, server):
    (tmp_path / "c.yaml").write_text(f"""
        backends: {{cpu: {{binary: {server}}}}}
        backend: cpu
        models:
          a: {{model: my model.gguf, flags: {{fa: on, mmproj: ~/p.gguf}}, env: [A=1], aliases: [x]}}
          b: {{cmd: "sh --port ${{PORT}} --api-key top-secret"}}
    """)
    done = run(
        "check", "-config", tmp_path / "c.yaml", env={"HOME": "/home/u", "XDG_CACHE_HOME": "/c"}
    )
    assert done.stdout.splitlines() == [
        "a (also x):",
        f"  env A=1 {server} --host 127.0.0.1 --port 5800 -m '{tmp_path}/my model.gguf'"
        " --alias a -fa on --mmproj /home/u/p.gguf"
        " --slot-save-path /c/llama-launcher/prompts/exchange",
        "b:",
        "  sh --port 5801 --api-key '[REDACTED]'",
    ]
    assert done.returncode == 0
    assert f"c.yaml:5: models.a.model: {tmp_path}/my model.gguf does not exist" in done.stderr
    assert "models.a.flags: /home/u/p.gguf does not exist" in done.stderr


def test_the_shipped_configs_are_valid_and_use_only_real_flags(server, tmp_path):
    known = set(
        re.findall(r"(?<![\w-])--?[a-zA-Z][\w-]*", subprocess.getoutput(f"{server} --help"))
    )
    sources = [["-config", path] for path in (ROOT / "configs").glob("*.yaml")]
    commands = {}
    for source in [*sources, ["-config-dir", ROOT / "configs/models"]]:
        done = run("check", *source, "--json", env={"XDG_DATA_HOME": str(tmp_path)})
        assert (done.returncode, "unknown key" in done.stderr) == (0, False), done.stderr
        commands |= {name: it["argv"] for name, it in json.loads(done.stdout)["models"].items()}
    assert {word for argv in commands.values() for word in argv if word[0] == "-"} <= known
    for name in ("gpt-oss-20b", "gpt-oss-120b"):
        assert "--jinja --reasoning-format auto -fa on" in " ".join(commands[name])


def test_backend_list_shows_the_installed_builds(builds):
    lines = run("backend", "list", env=INSTALLED | {"PATH": os.defpath}).stdout.splitlines()
    assert lines[0] == f"cpu-9222  {builds[9222]}"
    assert f"cpu-7880  {builds[7880]}" in lines
    assert lines[-1].endswith(builds[9222])
