import pytest

from launcher.process.command import Command
from launcher.prompts.identity import key_for


def key(*flags):
    return key_for(Command(("llama-server", *flags)), "build", "")


@pytest.mark.parametrize("flags", ["--lora {}", "--lora a.gguf,{}", "--lora-scaled {}:0.5"])
def test_a_rewritten_adapter_changes_the_key(tmp_path, flags):
    (adapter := tmp_path / "an adapter.gguf").write_text("a")
    words = [word.format(adapter) for word in flags.split()]
    before = key(*words)
    adapter.write_text("longer")
    assert key(*words) != before


def test_every_value_of_a_flag_counts_even_inside_a_shells_line():
    assert key("--lora-scaled", "f", "0.5") != key("--lora-scaled", "f", "1")
    assert key("x -ctk q8_0 --temp 1") == key("x -ctk q8_0 --temp 2") != key("x -ctk f16")


def test_the_file_of_default_flags_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    before = key()
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\ncache-type-k = q8_0")
    assert key() != before
