"""Reads the settings that a running server has, from its flags, variables and preset files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
_OFF = ("0", "false", "off", "disabled")


@dataclass(frozen=True)
class ServerSettings:
    flags: Sequence[Sequence[str]] = field(repr=False)  # Of two that clash, the later one counts.

    def value(self, *names: str) -> str:
        return next((it[1] for it in reversed(self.flags) if it[0] in names and it[1:]), "")

    def number(self, default: int, *names: str) -> int:
        text = self.value(*names)
        return int(text) if text.isdecimal() and len(text) < 12 else default

    def switch(self, on: Sequence[str], off: Sequence[str] = ()) -> bool | None:
        for name, *values in reversed(self.flags):
            if name in on or name in off:
                return name in on and not (values and values[0].lower() in _OFF)
        return None

    @property
    def devices(self) -> list[str]:
        return self.value("-dev", "--device").lower().split(",")

    @property
    def gpu_layers(self) -> str:
        return self.value("-ngl", "--gpu-layers", "--n-gpu-layers")

    @property
    def keeps_to_the_cpu(self) -> bool:
        return self.gpu_layers == "0" or "none" in self.devices

    def given_layers(self, usual: Sequence[T], by_name: Mapping[str, T]) -> list[T]:
        """Returns the GPUs that get layers, of those that --device names or else the usual ones."""
        chosen = [by_name[it] for it in self.devices if it in by_name] or list(usual)
        if self.value("-sm", "--split-mode") == "none":
            main = self.value("-mg", "--main-gpu") or "0"
            return [it for index, it in enumerate(chosen) if str(index) == main]
        shares = re.split("[,/]+", self.value("-ts", "--tensor-split"))
        return [
            it for it, share in zip(chosen, shares, strict=False) if share.strip("0.")
        ] or chosen

    @property
    def has_full_window(self) -> bool:
        return bool(self.switch(["--swa-full"]))

    @property
    def has_ram_cache(self) -> bool:
        return self.value("--cache-ram", "-cram") != "0"

    @property
    def micro_batch(self) -> int:
        """Returns the size of a micro-batch if a batch holds several, and otherwise 0."""
        batch = self.number(2048, "-b", "--batch-size", "--batch")
        micro = self.number(512, "-ub", "--ubatch-size", "--ubatch")
        return micro if micro < batch else 0

    @property
    def has_seed(self) -> bool:
        return self.value("--seed", "-s") not in ("", "-1")

    @property
    def may_sleep(self) -> bool:
        return self.value("--sleep-idle-seconds") not in ("", "-1")

    @property
    def separate_slots(self) -> int:
        """Returns into how many parts the context is cut."""
        is_unified = self.switch(["-kvu", "--kv-unified"], ["-no-kvu", "--no-kv-unified"])
        return 1 if is_unified else self.number(1, "-np", "--parallel", "--n-parallel") or 1

    def expected_context(self, trained: int) -> int:
        """Returns the tokens that one request will be able to use, or 0 if that is not known."""
        if any("context_length" in it[-1] for it in self.flags if it[0] == "--override-kv"):
            trained = 0
        total = _padded(self.number(0, "-c", "--ctx-size") or trained)
        limits = trained, self.number(0, "--kv-unified-per-slot")
        return min([_padded(total // self.separate_slots), *filter(None, limits)])

    def shared_context(self, slots: int, context: int) -> int:
        """Returns the size of the context that all slots share, or 0 if each has its own."""
        chose_slots = self.value("-np", "--parallel", "--n-parallel").isdecimal()
        is_unified = self.switch(["-kvu", "--kv-unified"], ["-no-kvu", "--no-kv-unified"])
        if slots < 2 or (chose_slots and not is_unified):
            return 0
        return max(context, self.number(0, "-c", "--ctx-size"))  # One request may be held to less.


def _padded(tokens: int) -> int:
    return -(-tokens // 256) * 256
