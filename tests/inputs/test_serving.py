"""PDFs and images on their way to a real llama-server."""

import base64

import psutil
import pytest

from tests.support import documents
from tests.support.conversations import answer, in_order, text, user
from tests.support.documents import DRAWING, encoded, file_part, image, pdf, words
from tests.support.harness import CHAT, standin
from tests.support.projector import write_projector

MESSAGES = "/v1/messages"
REPORT = pdf(words("The heron stands."), DRAWING, words("The end."))
URL = file_part(REPORT)["file"]["file_data"]
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": encoded(REPORT)}
DOCUMENT = {"type": "document", "title": "a.pdf", "source": SOURCE}
USE = {"type": "tool_use", "id": "t", "name": "peek", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [DOCUMENT]}
INPUT_FILE = {"type": "input_file", "filename": "a.pdf", "file_data": URL}
CALL = {"type": "function_call", "call_id": "t", "name": "peek", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "t", "output": [INPUT_FILE]}
CARRIERS = [
    (CHAT, {"messages": [user([text("Read."), file_part(REPORT)])]}),
    (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": URL}}])]}),
    (CHAT, {"messages": [user([DOCUMENT])]}),
    (MESSAGES, {"messages": [user([DOCUMENT, text("Read.")])]}),
    (MESSAGES, {"messages": [user("Read."), answer([USE]), user([RESULT])]}),
    ("/api/chat", {"messages": [user("Read.", images=[encoded(REPORT)])], "stream": False}),
    ("/v1/responses", {"input": [user([INPUT_FILE])]}),
    ("/v1/responses", {"input": [user("Read."), CALL, OUTPUT]}),
]


@pytest.fixture
def seeing(llama, tmp_path):
    write_projector(projector := tmp_path / "projector.gguf")
    return lambda **keys: llama("Seen.", flags=f"--mmproj {projector}", **keys)


def sent(launcher):
    return launcher.get(f"/api/captures/{launcher.rows()[0]['id']}/changes").json


def test_a_pdf_is_read_once_in_every_dialect(launch, llama):
    launcher = launch({"logLevel": "debug", "models": {"a": llama("Hi.")}})
    for path, body in CARRIERS:
        reply = launcher.post(path, {"model": "a", **body})
        assert (reply.status, reply.fixups[0]) == (200, "pdf-content"), reply.text
        assert launcher.rows()[0]["metadata"]["fixups"].startswith("pdf-content")
        steps = sent(launcher)["steps"]
        prompt = launcher.prompt("a")
        assert in_order(prompt, "The heron stands.", "[page 2 omitted: it has no text", "The end.")
        explained = launcher.post(f"/api/explain/a?endpoint={path}", {"model": "a", **body}).json
        assert explained["steps"] == steps
        assert "pdf-content" in [it["name"] for it in steps]
    assert launcher.log.count("converted a file") == 1

    body = {"model": "a", **CARRIERS[3][1]}
    counted = launcher.post(f"{MESSAGES}/count_tokens", body).json["input_tokens"]
    usage = launcher.post(MESSAGES, body).json["usage"]
    assert counted == usage["input_tokens"] + usage["cache_read_input_tokens"]


@pytest.mark.executed
def test_a_pdf_that_cannot_be_read_is_a_note_with_the_cause(launch, llama):
    launcher = launch({"models": {"a": llama("Hi.")}})
    remote = {"type": "file", "file": {"file_url": f"{launcher.url}/a.pdf"}}
    for part, note in [
        (file_part(pdf("", trailer=documents.LOCK)), "a.pdf omitted: the PDF is encrypted"),
        (file_part(REPORT[:40]), "a.pdf omitted: the PDF is damaged"),
        (file_part(bytes(99)), "a.pdf omitted: the PDF is damaged"),
        (file_part(b"Only words."), "[file a.pdf]\nOnly words."),
        (remote, "omitted: this model cannot read it"),
    ]:
        assert launcher.chat("a", messages=[user([part])]).status == 200
        assert note in launcher.prompt("a")
    libraries = [it.path for it in psutil.Process(launcher.process.pid).memory_maps()]
    assert not [it for it in libraries if "pdfium" in it or "/PIL/" in it]


def test_a_model_that_sees_gets_scans_and_any_image(launch, seeing, each_recent_server):
    launcher = launch({"models": {"a": seeing(binary=each_recent_server)}})

    def look(url):
        return {"type": "image_url", "image_url": {"url": url}}

    wrapped = base64.encodebytes(image("JPEG")).decode()
    for part, fixups, count in [
        (file_part(REPORT), ["pdf-content"], 1),
        (look(f"data:image/png;base64,{encoded(image('WEBP'))}"), ["image-formats"], 1),
        (look(f"data:image/avif;base64,{encoded(image('AVIF'))}"), ["image-formats"], 1),
        (look(f"data:application/octet-stream;base64,{wrapped}"), ["image-formats"], 1),
        (file_part(image("PNG"), "a.png"), ["image-formats"], 1),
        (look(f"data:image/webp;base64,{encoded(image('PNG'))}"), [], 1),
        (look(f"data:image/webp;base64,{encoded(image('WEBP')[:30])}"), ["image-formats"], 0),
    ]:
        reply = launcher.chat("a", messages=[user([text("Look."), part])])
        assert (reply.said[1], reply.fixups) == ("Seen.", fixups)
        body = base64.b64decode(sent(launcher)["sent_body"]).decode()
        assert body.count("data:image/") == count
    assert "[image omitted: it is damaged" in body
    assert launcher.post(MESSAGES, {"model": "a", **CARRIERS[4][1]}).status == 200


def test_the_config_switches_the_conversion(launch, llama):
    models = {
        "off": llama("Hi.", fixups="off"),
        "skipped": llama("Hi.", fixups={"skip": ["pdf-content"]}),
        "other": standin("other"),
    }
    launcher = launch({"models": models})
    for model in ("off", "skipped"):
        assert launcher.post(MESSAGES, {"model": model, **CARRIERS[3][1]}).status == 200
        assert "[file a.pdf omitted: this model cannot read it]" in launcher.prompt(model)
    body = {"model": "other", **CARRIERS[0][1]}
    assert launcher.post(CHAT, body).sent == body
