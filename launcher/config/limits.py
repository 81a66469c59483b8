"""Limits the size of a config. Each figure is far above real use, and is in docs/limits.md."""

from launcher.config.problems import KeyPath, Location, fail
from launcher.quantities import MIB

MAX_FILES = 10_000
MAX_BYTES = 4 * MIB  # This counts all files together.
MAX_DEPTH = 64
MAX_TAG_DIRECTIVES = 64  # libyaml compares each directive with all the others.
MAX_VALUES = 250_000  # Keys count as values too.
MAX_TEXT = 8 * MIB
MAX_VALUE_LENGTH = MIB  # Macros may not make one value longer than this.
MAX_MACROS_IN_VALUE = 256
MAX_TARGETS = 256  # This limits the targets of one selector.
MAX_MATRIX_NAMES = 20_000


class SizeBudget:
    """Counts the config's size, with its variables, aliases and macros written out."""

    def __init__(self) -> None:
        self.values = 0
        self.characters = 0

    def add(
        self, location: Location, key: KeyPath, cause: str, values: int, characters: int
    ) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES:
            raise fail(
                location, key, f"{cause} takes the config past {MAX_VALUES:,} keys and values"
            )
        if self.characters > MAX_TEXT:
            raise fail(
                location, key, f"{cause} takes the config past {MAX_TEXT // MIB} MiB of text"
            )
