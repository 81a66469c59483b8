"""The eviction policies that a config can choose. Each answers `eviction.Policy`'s one question."""
