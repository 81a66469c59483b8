"""Tracks how much memory each pool has and each model takes, for the `memory` router."""
