"""Reads a PDF's text, and draws the pages that have none. It runs in the worker."""

import contextlib
from collections.abc import Iterator

import pypdfium2 as pdfium
from pypdfium2 import raw

from launcher.inputs import images, limits
from launcher.inputs.results import Piece, UnreadableError

_STAMP = 100  # A scan may have this many characters, such as a page number or the scanner's name.
_LARGEST_SCALE = 4
# PDFium marks a hyphen at a line's end with either of the last two.
_CLEANED = str.maketrans({"\r": None, "\0": None, "\x02": "-", "\ufffe": "-"})


def read(data: bytes, with_images: bool) -> list[Piece]:
    try:
        document = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        cause = "is encrypted, and needs a password" if is_locked else "is damaged"
        raise UnreadableError(f"the PDF {cause}") from None
    with contextlib.closing(document):
        return list(_Reader(document, with_images).pages())


class _Reader:
    def __init__(self, document: pdfium.PdfDocument, with_images: bool) -> None:
        self._document = document
        self._with_images = with_images
        self._images_left = limits.MOST_PAGE_IMAGES
        self._characters_left = limits.MOST_CHARACTERS

    def pages(self) -> Iterator[Piece]:
        count = len(self._document)
        for index in range(count):
            if index == limits.MOST_PAGES or self._characters_left < 0:
                most = f"{limits.MOST_PAGES:,} pages and {limits.MOST_CHARACTERS:,} characters"
                yield {"text": f"[pages {index + 1} to {count} omitted: at most {most} are read]"}
                return
            try:
                with contextlib.closing(self._open(index)) as page:
                    yield from self._page(page, f"page {index + 1}")
            except pdfium.PdfiumError:
                yield {"text": f"[page {index + 1} omitted: it is damaged]"}

    def _open(self, index: int) -> pdfium.PdfPage:
        """Flattens a page, since what was filled into a form is otherwise no part of its text."""
        page = self._document[index]
        if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) != raw.FLATTEN_SUCCESS:
            return page
        page.close()
        return self._document[index]

    def _page(self, page: pdfium.PdfPage, label: str) -> Iterator[Piece]:
        text = page.get_textpage().get_text_bounded().translate(_CLEANED).strip()
        room, self._characters_left = self._characters_left, self._characters_left - len(text)
        if len(text) > room:
            most = f"{limits.MOST_CHARACTERS:,} characters"
            text = f"{text[:room]}\n[the rest omitted: at most {most} are read]"
        heading = f"[{label}]\n{text}".strip()
        # Without text, whatever the page holds is worth seeing. Beside a stamp, only a picture is.
        kinds = [raw.FPDF_PAGEOBJ_IMAGE] if text else None
        if len(text) > _STAMP or next(page.get_objects(kinds), None) is None:
            yield {"text": heading if text else f"[{label} is blank]"}
        elif self._with_images and self._images_left:
            self._images_left -= 1
            scale = min(limits.PAGE_SIDE / max(*page.get_size(), 1), _LARGEST_SCALE)
            drawn = images.as_piece(page.render(scale).to_pil().convert("RGB"))
            yield {"text": heading}
            yield drawn
        else:
            cause = f"at most {limits.MOST_PAGE_IMAGES} pages are shown as images"
            cause = cause if self._with_images else "this model cannot see images"
            if text:
                yield {"text": f"{heading}\n[its picture omitted: {cause}]"}
            else:
                yield {"text": f"[{label} omitted: it has no text, and {cause}]"}
