"""Nothing outlives the launcher, and no stranger passes for a model."""

import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from launcher.process import ports
from tests.support.harness import STANDIN, Client, eventually, finish, free_port, is_alive, standin


@pytest.fixture
def stranger():
    started = []

    def start(port):
        started.append(subprocess.Popen([*STANDIN, "--name", "stranger", "--port", str(port)]))
        eventually(Client(port).is_up)

    yield start
    for process in started:
        process.kill()
        process.wait()


def touch(path):
    return shlex.join([sys.executable, "-c", f"open({str(path)!r}, 'w')"])


def test_kill_9_of_the_launcher_ends_a_real_server_under_a_shell(launch, llama):
    script = f"sleep 600 & setsid sleep 601 & {llama('Hi.')['cmd']}; true"
    launcher = launch({"models": {"a": {"cmd": f"sh -c '{script}'"}}})
    assert launcher.chat("a").status == 200
    tree = launcher.tree()
    assert sorted(it.name() for it in tree[1:]) == ["llama-server", "sh", "sleep", "sleep"]

    launcher.process.kill()

    eventually(lambda: not any(is_alive(it.pid) for it in tree))


def test_kill_9_of_the_launcher_ends_a_child_that_ignores_sigterm(launch):
    launcher = launch({"unloadTimeout": 600, "models": {"a": standin("a", "--ignore-term")}})
    pid = launcher.chat("a").json["pid"]
    launcher.process.kill()
    eventually(lambda: not is_alive(pid))


def test_kill_9_of_the_launcher_still_runs_cmd_stop(launch, tmp_path):
    launcher = launch({"models": {"a": standin("a", cmdStop=touch(tmp_path / "stopped"))}})
    pid = launcher.chat("a").json["pid"]
    launcher.process.kill()
    eventually(lambda: (tmp_path / "stopped").exists() and not is_alive(pid))
    eventually(lambda: not list(tmp_path.glob("STATE/llama-launcher/launches/*")))


def test_the_next_launcher_sweeps_up_when_the_keeper_was_killed_too(launch, tmp_path):
    command = f"sh -c '{standin('a')['cmd']}; true'"
    config = {"models": {"a": {"cmd": command, "cmdStop": touch(tmp_path / "stopped")}}}
    first = launch(config)
    pid = first.chat("a").json["pid"]
    keeper = first.tree()[0]
    keeper.suspend()
    first.process.kill()
    keeper.kill()
    first.process.wait()
    assert is_alive(pid)

    launch(config)

    assert (tmp_path / "stopped").exists()
    assert not is_alive(pid)


def test_a_second_launcher_leaves_the_first_ones_models_alone(launch):
    first = launch({"models": {"a": standin("a")}})
    pid = first.chat("a").json["pid"]
    launch({"models": {"a": standin("a")}})
    assert first.chat("a").json["pid"] == pid


def test_a_killed_keeper_takes_its_tree_along_and_the_model_restarts(launch, tmp_path):
    entry = {"cmd": f"sh -c '{standin('a')['cmd']}; true'", "cmdStop": touch(tmp_path / "stopped")}
    launcher = launch({"models": {"a": entry}})
    pid = launcher.chat("a").json["pid"]
    launcher.tree()[0].kill()
    eventually(lambda: not is_alive(pid))
    assert launcher.chat("a").json["pid"] != pid
    assert (tmp_path / "stopped").exists()


def test_a_server_that_dies_behind_a_living_wrapper_is_restarted(launch):
    launcher = launch({"models": {"a": {"cmd": f"sh -c '{standin('a')['cmd']} & sleep 600'"}}})
    pid = launcher.chat("a").json["pid"]
    server = psutil.Process(pid)
    port = server.net_connections()[0].laddr.port
    server.kill()
    # Its last thread closes the sockets, which may be after it has begun to look dead.
    eventually(lambda: not ports.is_answering("127.0.0.1", port))
    assert launcher.chat("a").json["pid"] != pid


def test_a_taken_port_is_left_to_its_owner(launch, stranger):
    stranger(port := free_port())
    launcher = launch({"startPort": port, "models": {"a": standin("a")}})
    assert launcher.chat("a").json["name"] == "a"


def test_a_stranger_on_a_fixed_port_fails_the_start(launch, stranger):
    stranger(port := free_port())
    launcher = launch({"models": {"a": standin("a", port=port, proxy=f"http://localhost:{port}")}})
    answer = launcher.chat("a")
    assert answer.status == 500
    assert f"port {port} is in use by another program" in answer.error


def test_a_stranger_who_takes_the_port_during_the_load_does_not_pass(launch, stranger):
    port = free_port()
    launcher = launch(
        {"startPort": port, "models": {"a": standin("a", "--slow-start", "2", cmdStop="false")}}
    )
    waiting = launcher.begin_chat("a")
    eventually(lambda: len(launcher.tree()) == 2)
    stranger(port)
    assert finish(waiting.getresponse()).json["name"] == "a"


@pytest.mark.parametrize(
    "keys", [{"cmd": "sleep 600"}, {"cmd": "sh -c 'sleep 600; true'", "externalServer": True}]
)
def test_a_server_that_is_meant_to_be_external_is_accepted(launch, stranger, keys):
    stranger(port := free_port())
    launcher = launch({"models": {"a": {"proxy": f"http://127.0.0.1:{port}", **keys}}})
    assert launcher.chat("a").json["name"] == "stranger"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_finishes_the_running_stream_and_leaves_nothing(launch, number, tmp_path):
    launcher = launch({"models": {"a": standin("a")}})
    stream = launcher.begin_chat("a", stream=True, chunks=10, pause=0.1).getresponse()
    tree = launcher.tree()

    launcher.process.send_signal(number)

    assert len(finish(stream).events) == 11
    assert launcher.process.wait(20) == 0
    assert not any(psutil.pid_exists(it.pid) for it in tree)
    assert not list(tmp_path.glob("STATE/llama-launcher/launches/*"))


def test_a_second_signal_cuts_running_requests_with_an_error_event(launch):
    launcher = launch({"models": {"a": standin("a")}})
    stream = launcher.begin_chat("a", stream=True, chunks=10_000, pause=0.1).getresponse()
    launcher.process.terminate()
    eventually(lambda: "shutting down" in launcher.log)
    launcher.process.terminate()
    assert "shutting down" in finish(stream).events[-2]["error"]["message"]
    assert launcher.process.wait(10) == 0
