"""Tells from an image's first bytes whether llama-server's decoder, stb_image, can read it."""

import re

from launcher.dialects import files

_ALWAYS = {b"\x89PNG\r\n\x1a\n": "png", b"GIF87a": "gif", b"GIF89a": "gif"}
_OTHERS = re.compile(rb"RIFF....WEBP|....ftyp(?:avi[fs]|hei[cx]|mif1)|II\*\0|MM\0\*", re.DOTALL)
_HEAD = 64
_JPEG_HEADS = (1 << 10, 1 << 18)  # A camera's metadata comes before the frame's header.
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_BMP_HEADERS = (40, 56, 108, 124)
_BMP_UNCOMPRESSED = (0, 3)


def readable_format(data: str) -> str | None:
    """Names the format, or returns None if the image should be converted."""
    head = files.head(data, _HEAD)
    if head.startswith(b"\xff\xd8"):
        verdicts = (_is_plain_jpeg(files.head(data, size)) for size in _JPEG_HEADS)
        return "jpeg" if next((it for it in verdicts if it is not None), True) else None
    if head.startswith(b"BM"):
        header, compression = (int.from_bytes(head[at : at + 4], "little") for at in (14, 30))
        return "bmp" if header in _BMP_HEADERS and compression in _BMP_UNCOMPRESSED else None
    if head.startswith(b"#?R"):  # Pillow cannot read Radiance files.
        return "vnd.radiance"
    return next((name for magic, name in _ALWAYS.items() if head.startswith(magic)), None)


def is_image(data: str) -> bool:
    """Recognises the usual formats, for a file that was not sent as an image."""
    return bool(readable_format(data) or _OTHERS.match(files.head(data, _HEAD)))


def _is_plain_jpeg(head: bytes) -> bool | None:
    """Returns None if the frame's header is not among these bytes."""
    at = 2
    while at + 4 < len(head) and head[at] == 0xFF:
        if head[at + 1] in _JPEG_FRAMES:
            return head[at + 1] in _HUFFMAN_FRAMES and head[at + 4] == 8
        at += 2 + int.from_bytes(head[at + 2 : at + 4])
    return None
