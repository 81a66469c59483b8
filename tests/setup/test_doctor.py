import json
import os
import socket

import yaml

from launcher.setup import host_checks
from tests.support.harness import free_port, run
from tests.support.releases import wrapper


def examine(tmp_path, config, port=None, **env):
    (tmp_path / "c.yaml").write_text(config if isinstance(config, str) else yaml.safe_dump(config))
    flags = "-config", tmp_path / "c.yaml", "-listen", f"127.0.0.1:{port or free_port()}"
    env = {f"XDG_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "STATE", "DATA")} | env
    done = run("doctor", *flags, "--json", env=env)
    faults = [it for it in json.loads(done.stdout)["findings"] if it["level"] != "ok"]
    assert all(fault["mend"] for fault in faults)
    assert run("doctor", *flags, env=env).returncode == done.returncode
    return done.returncode, [f"{it['topic']}: {it['text']} -> {it['mend']}" for it in faults]


def on_cpu(server, models, **keys):
    return {"backend": "cpu", "backends": {"cpu": {"binary": server}}, "models": models, **keys}


def test_a_sound_box_has_no_finding_even_while_it_serves(tmp_path, scripted, each_server, launch):
    flags = "--jinja -c 512 --ctx_size 512 -ngl -1 --temp 0.5 --no-mmap -fa on"
    flags += " --api-key -dashed-key -ctk q8_0 -sm none"
    config = on_cpu(each_server, {"a": {"model": scripted("Hi."), "flags": flags}})
    config["promptCache"] = {"maxSize": "1MiB"}
    assert examine(tmp_path, config) == (0, [])
    assert examine(tmp_path, config, port=launch(config).port) == (0, [])


def test_each_fault_is_found_with_its_mend(tmp_path, scripted, server):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3")
    os.truncate(half := scripted("Hi."), os.stat(half).st_size - 100)  # noqa: PTH116
    with socket.create_server(("127.0.0.1", port := free_port())):
        models = {
            "absent": {"model": "absent.gguf"},
            "cut": {"model": "cut.gguf"},
            "half": {"model": half},
            "old": {"model": scripted("Hi."), "flags": "--draft-max 16 -fa -c 512 --temp=1"},
            "values": {"model": scripted("Hi."), "flags": "--jinja true -ctk q9_9 -sm all"},
            "ports": {"cmd": f"{server} --port ${{PORT}}", "proxy": "http://127.0.0.1:1"},
            "typo": {"model": scripted("Hi."), "flags": "--ctx-sise 5 --api-key top-secret"},
            "huge": {"cmd": f"sh -c 'llama-server -m {scripted('Hi.')} -c 9999999999 ${{PORT}}'"},
            "no-gpu": {"model": scripted("Hi."), "backend": "cuda"},
            "fixed": {"cmd": "true", "proxy": f"http://127.0.0.1:{port}", "tll": 1},
        }
        config = on_cpu(server, models, promptCache={"maxSize": "9999TiB"})
        config["backends"]["fork"] = {"binary": "/absent/llama-server"}
        status, faults = examine(tmp_path, config, port)
    expected = [
        "tll: unknown key, ignored -> Did you mean ttl?",
        "builds: /absent/llama-server is missing",
        "absent.gguf does not exist",
        "cut.gguf ends in the middle of its header -> Download it again",
        "is cut short",
        "model huge: needs about",
        "model no-gpu: backend cuda has no cuda device",
        "no longer has --draft-max -> Use --spec-draft-n-max",
        "-fa needs a value -> Write -fa [on|off|auto]",
        "--temp takes no '='",
        "has no flag --ctx-sise -> Did you mean --ctx-size?",
        "--jinja takes no value",
        "-ctk cannot be q9_9 -> Write one of f32, f16,",
        "-sm cannot be all -> Write one of none, layer,",
        f"cannot listen on 127.0.0.1:{port}: it is in use",
        f"fixed: its port {port} is taken",
        "but its proxy has 1",
        "lower promptCache.maxSize",
    ]
    assert (status, len(faults)) == (1, len(expected)), faults
    for words, fault in zip(expected, faults, strict=True):
        assert words in fault


def test_a_broken_config_and_an_unwritable_cache_are_findings(tmp_path):
    status, (fault,) = examine(tmp_path, "models: {a: {aliases: x}}")
    assert (status, "c.yaml:1: models.a.aliases: expected a list -> Write" in fault) == (1, True)
    config = {"models": {"a": {"cmd": "true ${PORT}"}}}
    _, (fault,) = examine(tmp_path, config, XDG_CACHE_HOME=str(tmp_path / "c.yaml"))
    assert "cannot be written -> Make it this user's, or point XDG_CACHE_HOME" in fault


def test_device_nodes_that_cannot_be_opened_or_are_missing(tmp_path):
    (tmp_path / "dri").mkdir()
    for name in ("dri/renderD128", "kfd", "nvidiactl"):
        (tmp_path / name).touch()
    findings = list(host_checks.of_devices(tmp_path, lambda node: node.name != "kfd"))
    assert [it.level for it in findings] == ["ok", "warning", "ok", "warning"]
    assert ("kfd cannot be opened" in findings[1].text, "modprobe" in findings[3].hint) == (
        True,
        True,
    )


def test_each_build_in_use_serves_a_tiny_model_once(tmp_path, scripted, builds):
    broken = 'case "$*" in *--port*) echo Illegal instruction; exit 1;; esac'
    (script := tmp_path / "llama-server").write_bytes(wrapper(builds[9222], broken))
    script.chmod(0o755)
    models = {name: {"model": scripted("Hi."), "context": 512} for name in ("a", "b", "c")}
    models["c"]["backend"] = "cpu-fork"
    models["d"] = {"cmd": f"{builds[7880]} -m {scripted('Hi.')} -c 512 --port ${{PORT}}"}
    config = on_cpu(builds[9222], models)
    config["backends"]["cpu-fork"] = {"binary": str(script)}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    flags = "-config", tmp_path / "c.yaml", "-listen", f"127.0.0.1:{free_port()}", "-json"
    findings = json.loads(run("doctor", *flags).stdout)["findings"]
    checks = [it for it in findings if it["topic"].startswith("build ")]
    assert [(it["topic"][6:], it["level"]) for it in checks] == [
        *[("cpu", "ok")] * 4,
        ("cpu-fork", "warning"),
        *[(builds[7880], "ok")] * 4,
    ]
    assert "Illegal instruction" in checks[4]["text"]
