"""Decodes an image and writes it in a format that llama-server reads. It runs in the worker."""

import base64
import io

import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from launcher.inputs import limits
from launcher.inputs.results import Piece, UnreadableError

_LARGEST_PNG = 1 << 20
_TOO_LARGE = f"it has over {limits.MOST_PIXELS:,} pixels"


def read(data: bytes) -> Piece:
    if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") and b"<svg" in data[:4096]:
        if len(data) > limits.MOST_CHARACTERS:
            raise UnreadableError(f"it is an SVG of over {limits.MOST_CHARACTERS:,} bytes")
        return {"text": data.decode(errors="replace")}
    try:
        return as_piece(_decode(data))
    except UnidentifiedImageError:
        raise UnreadableError("it is damaged, or its format is unknown") from None
    except Image.DecompressionBombError:
        raise UnreadableError(_TOO_LARGE) from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError):
        raise UnreadableError("it is damaged") from None


def as_piece(image: Image.Image) -> Piece:
    """A screenshot stays exact as a PNG. A photograph would be huge, so it becomes a JPEG."""
    kind, written = "png", io.BytesIO()
    image.save(written, kind, compress_level=3)
    if written.tell() > _LARGEST_PNG:
        kind, written = "jpeg", io.BytesIO()
        image.save(written, kind, quality=90)
    return {"image": f"data:image/{kind};base64,{base64.b64encode(written.getvalue()).decode()}"}


def _decode(data: bytes) -> Image.Image:
    pi_heif.register_heif_opener()
    Image.init()
    formats = [it for it in Image.ID if it != "EPS"]  # Pillow would hand that one to Ghostscript.
    image: Image.Image = Image.open(io.BytesIO(data), formats=formats)
    if image.width * image.height > limits.MOST_PIXELS:
        raise UnreadableError(_TOO_LARGE)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # A plain conversion would clip these to white.
        image = image.convert("I").point(lambda value: value / 256)
    image = image.convert("RGBA")
    image.thumbnail((limits.IMAGE_SIDE, limits.IMAGE_SIDE))
    # llama-server ignores transparency, which leaves dark text on black.
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    return flat
