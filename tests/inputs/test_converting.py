"""What the worker makes of each kind of file, and what happens at its limits."""

import asyncio
import logging
from pathlib import Path

import psutil
import pytest

from launcher.inputs import formats, images, limits, pdfs
from launcher.inputs.converter import Converter
from launcher.inputs.parts import PartConverter
from launcher.inputs.results import Task, UnreadableError
from tests.support import documents
from tests.support.conversations import user
from tests.support.documents import DRAWING, PICTURE, encoded, image, opened, pdf, words


def test_a_page_is_drawn_only_where_it_has_no_text_to_speak_of():
    document = pdf(words("One."), DRAWING, "", f"{PICTURE} {words('Scanned')}")
    pieces = pdfs.read(document, with_images=True)
    assert [it.get("text") for it in pieces] == [
        *("[page 1]\nOne.", "[page 2]", None),
        *("[page 3 is blank]", "[page 4]\nScanned", None),
    ]
    drawn = opened(pieces[2]["image"])
    assert (drawn.height, drawn.getpixel((400, 1000))) == (limits.PAGE_SIDE, (255, 0, 0))
    assert pdfs.read(document, with_images=False)[1] == {
        "text": "[page 2 omitted: it has no text, and this model cannot see images]"
    }


def test_what_was_filled_into_a_form_is_read():
    field = "<</Subtype/Widget/FT/Tx/T(n)/F 4/Rect[0 0 612 792]/AP<</N 3 0 R>>>>"
    filled = pdf(DRAWING, objects=[documents.form(words("Ada"))], page_keys=f"/Annots[{field}]")
    assert pdfs.read(filled, with_images=False) == [{"text": "[page 1]\nAda"}]


@pytest.mark.parametrize(
    ("limit", "page", "note"),
    [
        ("MOST_PAGES", words("Words."), "[pages 3 to 3 omitted: at most 2 pages"),
        ("MOST_CHARACTERS", words("Words."), "Wo\n[the rest omitted: at most 2 characters"),
        ("MOST_PAGE_IMAGES", DRAWING, "[page 3 omitted: it has no text, and at most 2 pages"),
    ],
)
def test_what_is_past_a_limit_is_named(monkeypatch, limit, page, note):
    monkeypatch.setattr(limits, limit, 2)
    assert any(note in it.get("text", "") for it in pdfs.read(pdf(*[page] * 3), with_images=True))


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        *((image(kind), (255, 0, 0)) for kind in ("WEBP", "AVIF", "TIFF", "ICO", "JPEG2000")),
        ((Path(__file__).parent / "red.heic").read_bytes(), (255, 0, 0)),
        (image("WEBP", "RGBA", (0, 0, 0, 0)), (255, 255, 255)),
        (image("TIFF", "I;16", 0x8000), (128, 128, 128)),
    ],
    ids=range(8),
)
def test_an_image_keeps_its_colour(data, colour):
    assert formats.readable_format(encoded(data)) is None
    url = images.read(data)["image"]
    assert formats.readable_format(url) == "png"
    assert opened(url).getpixel((9, 9)) == pytest.approx(colour, abs=4)


def test_a_variant_that_the_server_cannot_decode_is_told_from_a_plain_one():
    jpeg, bmp = image("JPEG", comment=b"x" * 5000), image("BMP")
    arithmetic, run_lengths = jpeg.replace(b"\xff\xc0", b"\xff\xc9"), bmp[:30] + b"\1" + bmp[31:]
    found = [formats.readable_format(encoded(it)) for it in (jpeg, bmp, arithmetic, run_lengths)]
    assert found == ["jpeg", "bmp", None, None]


def test_a_large_image_is_scaled_down_or_refused(monkeypatch):
    wide = image("TIFF", size=(4096, 8))
    assert opened(images.read(wide)["image"]).size == (2048, 4)
    monkeypatch.setattr(limits, "MOST_PIXELS", 1000)
    with pytest.raises(UnreadableError, match="pixels"):
        images.read(wide)


def test_an_svg_is_given_as_its_text():
    assert images.read(b"<svg><circle/></svg>") == {"text": "<svg><circle/></svg>"}


async def test_a_file_is_converted_once_for_each_key(caplog):
    caplog.set_level(logging.DEBUG, "launcher.inputs")
    converter, data = Converter(), encoded(pdf(words("One.")))
    asked = (converter.convert(owner, Task.PDF_TEXT, data) for owner in (b"a", b"a", b"a", b"b"))
    assert await asyncio.gather(*asked) == [{"pieces": [{"text": "[page 1]\nOne."}]}] * 4
    assert caplog.text.count("converted a file") == 2


async def test_a_worker_is_ended_at_its_time_limit_or_when_its_client_leaves(monkeypatch):
    converter, data = Converter(), encoded(documents.endless_pdf())
    before = psutil.Process().children()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(converter.convert(b"", Task.PDF_TEXT, data), 0.3)
    assert psutil.Process().children() == before
    monkeypatch.setattr(limits, "WORKER_SECONDS", 0.5)
    conversion = await converter.convert(b"", Task.PDF_TEXT, data)
    assert conversion == {"failure": "reading it takes over 0.5 s"}
    assert psutil.Process().children() == before


async def test_files_that_are_too_large_alone_or_together_become_notes(monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_FILE", 1 << 20)
    monkeypatch.setattr(limits, "REQUEST_BYTES", 20)
    converter, small = Converter(), pdf(words("One."))
    turns = [user([documents.file_part(it)]) for it in (small + bytes(1 << 20), small, small)]
    parts = PartConverter(lambda task, data: converter.convert(b"", task, data), sees=False)
    huge, first, second = (await parts.pdfs({"messages": turns}))["messages"]
    assert huge == user("[file a.pdf omitted: it is larger than 1 MiB]")
    assert first == user("[file a.pdf]\n\n[page 1]\nOne.")
    assert "omitted: the conversation's files come to over" in second["content"]
