"""The launcher's side of systemd's protocols, and its units."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess

import pytest

from launcher.cli.parser import parse
from tests.support.harness import COMMAND, ROOT, Client, eventually, free_port, run, standin

pytestmark = pytest.mark.executed
MODELS = {"models": {"a": standin("a")}}


@pytest.fixture
def manager(tmp_path_factory):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(tmp_path_factory.mktemp("n") / "notify"))
        listener.settimeout(20)
        yield listener


@pytest.fixture
def analyse(needs):
    needs(shutil.which("systemd-analyze"), "systemd")
    return lambda *words: subprocess.run(
        ["systemd-analyze", *words], capture_output=True, text=True
    )


def until(manager, words):
    while words not in (message := manager.recv(999).decode()):
        pass
    return message


def test_it_tells_of_readiness_the_loaded_models_reloads_and_the_stop(launch, manager):
    launcher = launch(MODELS, env={"NOTIFY_SOCKET": manager.getsockname()})
    assert manager.recv(999) == b"READY=1\nSTATUS=1 models configured; loaded: none"
    assert launcher.chat("a").json["env"] == {}
    assert manager.recv(999).endswith(b"loaded: a (starting)")

    launcher.reload("models: [")
    assert until(manager, "RELOADING").startswith("RELOADING=1\nMONOTONIC_USEC=")
    assert (
        manager.recv(999)
        == b"READY=1\nSTATUS=1 models configured; the last reload failed; loaded: a"
    )

    launcher.process.terminate()
    assert manager.recv(999) == b"STOPPING=1\nEXTEND_TIMEOUT_USEC=75000000"


def test_no_run_of_a_build_can_speak_for_the_service(launch, manager, scripted, server, tmp_path):
    script, runs = tmp_path / "llama-server", tmp_path / "runs"
    script.write_text(f'#!/bin/sh\necho "$1 $NOTIFY_SOCKET" >> {runs}\nexec {server} "$@"\n')
    script.chmod(0o755)
    config = {"backend": "cpu", "backends": {"cpu": {"binary": str(script)}}}
    config["models"] = {"a": {"model": scripted("Hi."), "flags": "-c 512"}}
    assert launch(config, env={"NOTIFY_SOCKET": manager.getsockname()}).chat("a").status == 200
    assert "--list-devices" in runs.read_text()
    assert manager.getsockname() not in runs.read_text()


def test_the_watchdog_is_fed_while_it_runs_and_only_if_it_is_meant_for_this_process(
    launch, manager
):
    env = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "600000"}
    launcher = launch(MODELS, env=env)
    for _ in range(3):
        until(manager, "WATCHDOG=1")
    launcher.process.send_signal(signal.SIGSTOP)
    manager.settimeout(1)
    with pytest.raises(TimeoutError):
        until(manager, "never")
    launcher.process.send_signal(signal.SIGCONT)
    manager.settimeout(20)
    until(manager, "WATCHDOG=1")
    launcher.stop()
    until(manager, "STOPPING")

    launch(MODELS, env=env | {"WATCHDOG_PID": "1"})
    until(manager, "READY")
    manager.settimeout(1)
    with pytest.raises(TimeoutError):
        until(manager, "WATCHDOG")


def test_it_serves_the_sockets_that_it_is_activated_by(tmp_path, needs):
    needs(shutil.which("systemd-socket-activate"), "systemd")
    own, as_ollama = Client(free_port()), Client(free_port())
    (tmp_path / "c.yaml").write_text(f"startPort: {free_port()}\nmodels: {MODELS['models']}")
    activate = ["systemd-socket-activate", "--fdname=llama-launcher.socket:ollama"]
    activate += [f"--listen=127.0.0.1:{client.port}" for client in (own, as_ollama)]
    activate += [f"--setenv=HOME={tmp_path}", *COMMAND, "serve", "-config", tmp_path / "c.yaml"]
    with subprocess.Popen(activate, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            for _ in range(2):
                assert b"Listening on" in process.stderr.readline()
            pid = own.chat("a").json["pid"]  # the very request that starts it
            assert as_ollama.get("/").text == "Ollama is running"
            assert b"LISTEN_" not in (tmp_path / f"/proc/{pid}/environ").read_bytes()
        finally:
            process.terminate()
        assert process.stdout.read().count(b"listening on") == 2


def test_lines_carry_their_priority_only_for_the_journal(launch, tmp_path):
    (log := tmp_path / f"{(port := free_port())}.log").touch()
    env = {"JOURNAL_STREAM": f"{log.stat().st_dev}:{log.stat().st_ino}"}
    launcher = launch({"models": {"bad": {"cmd": "false ${PORT}"}}, "typo": 1}, env=env, port=port)
    launcher.chat("bad")
    eventually(lambda: "Request" in launcher.log)
    marks = {line.partition("]")[0] for line in launcher.log.splitlines()}
    assert marks == {"<3>[ERROR", "<4>[WARN", "<6>[INFO", "<7>[DEBUG"}
    assert "<6>" not in launcher.get("/logs").text + launch(MODELS, env=env).log


def test_printing_a_unit_warns_of_variables_that_it_would_lack(tmp_path):
    (tmp_path / "c.yaml").write_text("apiKeys: [${env.OUR_KEY}]  # not ${env.OTHER}")
    warned = run("service", "print", "-config", tmp_path / "c.yaml").stderr
    assert "the config needs OUR_KEY; give the unit an EnvironmentFile=" in warned


def test_every_shipped_unit_passes_verify(analyse):
    units = [path for path in (ROOT / "systemd").rglob("*") if path.is_file()]
    assert len(units) == 3
    for unit in units:
        done = analyse("verify", unit)
        assert (done.returncode, "llama-launcher" in done.stderr) == (0, False), done.stderr


def test_the_system_unit_is_hardened_yet_leaves_the_gpu_and_home_folders(analyse):
    unit = ROOT / "systemd/llama-launcher.service"
    report = analyse("security", "--offline=true", unit).stdout
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 4.0
    settings = dict(re.findall(r"^(\w+)=(.*)", unit.read_text(), re.MULTILINE))
    in_the_way = {"PrivateDevices", "DevicePolicy", "ProtectClock", "MemoryDenyWriteExecute"}
    assert in_the_way.isdisjoint(settings)
    assert (settings["ProtectHome"], settings["LimitMEMLOCK"]) == ("read-only", "infinity")


@pytest.mark.parametrize("flags", [[], ["-user"]])
def test_a_printed_unit_holds_this_installations_paths(analyse, tmp_path, flags):
    config = tmp_path / 'my 100% "$odd" config.yaml'
    env = {"PATH": f"/a b:{os.environ['PATH']}"}
    printed = run(
        "service", "print", "-config", config, "-listen", "[::1]:9", *flags, env=env
    ).stdout
    (tmp_path / "llama-launcher.service").write_text(printed)
    (tmp_path / "llama-launcher.socket").write_text(
        run("service", "print", "-socket", "-listen", ":9").stdout
    )
    done = analyse("verify", *tmp_path.glob("llama-launcher.*"))
    assert (done.returncode, "llama-launcher" in done.stderr) == (0, False), done.stderr

    line = re.search("^ExecStart=(.*)", printed, re.MULTILINE)[1]
    program, *words = shlex.split(line.replace("%%", "%").replace("$$", "$"))
    assert os.access(program, os.X_OK)
    assert (parse(words).config, parse(words).listen) == (config, ("::1", 9))
    assert 'Environment="PATH=/a b:' in printed
    assert ("User=llama\n" in printed, "WantedBy=default.target" in printed) == (False, bool(flags))
    assert "ListenStream=9\n" in (tmp_path / "llama-launcher.socket").read_text()
