"""How large a config may be. Each figure is far above real use; docs/limits.md has them."""

from launcher.config.problems import KeyPath, Location, fail
from launcher.quantities import MIB

MAX_FILES = 10_000
MAX_BYTES = 4 * MIB  # of all files together
MAX_DEPTH = 64
MAX_TAG_DIRECTIVES = 64  # libyaml compares each with all the others
MAX_VALUES = 250_000  # keys too
MAX_TEXT = 8 * MIB
MAX_VALUE_LENGTH = MIB  # that macros may bring one value to
MAX_MACROS_IN_VALUE = 256
MAX_TARGETS = 256  # of a selector
MAX_MATRIX_NAMES = 20_000


class SizeBudget:
    """The size of the whole config, with its variables, aliases and macros written out."""

    def __init__(self) -> None:
        self.values = 0
        self.characters = 0

    def add(self, place: Location, key: KeyPath, cause: str, values: int, characters: int) -> None:
        self.values += values
        self.characters += characters
        if self.values > MAX_VALUES:
            raise fail(place, key, f"{cause} takes the config past {MAX_VALUES:,} keys and values")
        if self.characters > MAX_TEXT:
            raise fail(place, key, f"{cause} takes the config past {MAX_TEXT // MIB} MiB of text")
