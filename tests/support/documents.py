"""Writes small PDFs and images."""

import base64
import io

from PIL import Image

DRAWING = "1 0 0 rg 50 50 400 400 re f"
PICTURE = "q 400 0 0 400 50 50 cm BI /W 1 /H 1 /CS /G /BPC 8 /F /AHx ID 40> EI Q"
# No password fits these keys.
LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<00><00>]"
_FONT = "/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"


def words(text):
    return f"BT /F 12 Tf 50 700 Td ({text}) Tj ET"


def form(drawing, resources=""):
    keys = f"/Subtype/Form/BBox[0 0 612 792]/Resources<<{_FONT}{resources}>>"
    return _stream(drawing, keys)


def pdf(*pages, trailer="", objects=(), resources="", page_keys=""):
    """Takes each page's drawing commands. The further `objects` are numbered from 3."""
    first = 3 + len(objects)
    kids = " ".join(f"{first + 2 * at} 0 R" for at in range(len(pages)))
    bodies = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"]
    bodies += objects
    for drawing in pages:
        keys = f"/MediaBox[0 0 612 792]/Resources<<{_FONT}{resources}>>{page_keys}"
        bodies.append(f"<</Type/Page/Parent 2 0 R{keys}/Contents {len(bodies) + 2} 0 R>>")
        bodies.append(_stream(drawing))
    written, table = "%PDF-1.4\n", f"xref\n0 {len(bodies) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(bodies, 1):
        table += f"{len(written):010} 00000 n \n"
        written += f"{number} 0 obj\n{body}\nendobj\n"
    table += f"trailer\n<</Size {len(bodies) + 1}/Root 1 0 R{trailer}>>\n"
    return f"{written}{table}startxref\n{len(written)}\n%%EOF\n".encode()


def endless_pdf():
    """Each form draws the next one ten times, so the page has 10 ** 12 words."""
    forms = [form("/X Do " * 10, f"/XObject<</X {4 + at} 0 R>>") for at in range(12)]
    return pdf("/X Do", objects=[*forms, form(words("Ha"))], resources="/XObject<</X 3 0 R>>")


def image(kind, mode="RGB", colour="red", size=(64, 64), **options):
    written = io.BytesIO()
    Image.new(mode, size, colour).save(written, kind, **options)
    return written.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def file_part(data, name="a.pdf"):
    url = f"data:application/pdf;base64,{encoded(data)}"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def _stream(text, keys=""):
    return f"<<{keys}/Length {len(text)}>>\nstream\n{text}\nendstream"
