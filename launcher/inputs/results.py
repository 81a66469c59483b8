"""Defines what the worker is asked to do, and what it gives back."""

from enum import StrEnum
from typing import NotRequired, TypedDict


class Task(StrEnum):
    PDF_TEXT = "pdf-text"
    PDF_WITH_IMAGES = "pdf-with-images"
    IMAGE = "image"


class Piece(TypedDict):
    text: NotRequired[str]
    image: NotRequired[str]  # This is a data URL.


class Conversion(TypedDict):
    pieces: NotRequired[list[Piece]]
    failure: NotRequired[str]


class UnreadableError(Exception):
    """Its message names the cause, in words that are meant for the model."""
