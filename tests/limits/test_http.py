"""The limits on what a client may send, each tried on a launcher with little memory and CPU."""

import contextlib
import gzip
import itertools
import json
import random
import socket
import ssl
import sys
import time
import zlib
from http.client import HTTPResponse, IncompleteRead

import psutil
import pytest

from tests.support import certificates
from tests.support.capped import cap
from tests.support.harness import CHAT, HELLO, eventually, finish, free_port, standin

MIB = 1 << 20
AUDIO = "/v1/audio/transcriptions"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


@pytest.fixture
def capped(launch):
    def start(room=600 * MIB, **settings):
        launcher = launch(
            {"models": {"a": standin("a")}, **settings}, env={"MALLOC_ARENA_MAX": "1"}
        )
        cap(launcher.process.pid, room)
        return launcher

    return start


def connect(launcher, *head, path=CHAT):
    link = socket.create_connection(("127.0.0.1", launcher.port), timeout=30)
    if head:
        link.sendall("\r\n".join([f"POST {path} HTTP/1.1", "Host: box", *head, "", ""]).encode())
    return link


def answer_on(link):
    response = HTTPResponse(link)
    response.begin()
    return finish(response)


def nested(depth, leaf="1"):
    inner = "[" * (depth - 1) + leaf + "]" * (depth - 1)
    return f'{{"model": "a", "messages": {json.dumps(HELLO)}, "x": {inner}}}'.encode()


@pytest.mark.parametrize("path", [CHAT, "/v1/messages", "/upstream/a/x", "/models/load"])
def test_a_body_that_is_too_large_is_refused_before_any_of_it_is_sent(capped, path):
    launcher = capped()
    for expect in ((), ("Expect: 100-continue",)):
        with connect(launcher, f"Content-Length: {128 * MIB + 1}", *expect, path=path) as link:
            assert link.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
            assert "over 128 MiB" in answer_on(link).error
    assert "starting" not in launcher.log


def test_a_client_that_waits_for_leave_to_send_gets_it_only_with_a_key(capped):
    launcher, body = capped(apiKeys=["a-key"]), nested(2)
    head = f"Content-Length: {len(body)}", "Expect: 100-continue"
    with connect(launcher, *head) as link:
        assert link.recv(12) == b"HTTP/1.1 401"
    with connect(launcher, *head, "x-api-key: a-key") as link:
        assert link.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        link.sendall(body)
        assert answer_on(link).status == 200


def test_a_body_of_no_stated_length_is_refused_at_the_limit(capped):
    with connect(capped(), "Transfer-Encoding: chunked") as link:
        for _ in range(129):
            link.sendall(b"100000\r\n%s\r\n" % bytes(MIB))
        assert answer_on(link).status == 413


def test_the_bodies_in_hand_are_limited_in_sum_and_their_room_comes_back(capped):
    launcher, nearly_all = capped(room=1700 * MIB), bytes(120 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(9):
            link = stack.enter_context(connect(launcher, f"Content-Length: {121 * MIB}"))
            link.sendall(nearly_all)
        refusal = answer_on(link)
        assert (refusal.status, "already take 1 GiB" in refusal.error) == (503, True)
    eventually(lambda: launcher.log.count('" 499 ') == 8)
    for _ in range(10):
        assert launcher.post("/upstream/nobody/x", nearly_all).status == 404


def test_an_idle_connection_does_not_keep_its_last_body(capped):
    launcher, idle = capped(), []
    for _ in range(8):
        idle.append(launcher.send("POST", "/upstream/nobody/x", bytes(100 * MIB)))
        assert finish(idle[-1].getresponse()).status == 404


@pytest.mark.parametrize(("encoding", "bits"), [("gzip", 31), ("deflate", 15)])
def test_a_compressed_body_is_inflated_no_further_than_the_limit(capped, encoding, bits):
    def send(data):
        return launcher.post(CHAT, data, {"Content-Encoding": encoding})

    launcher, packer = capped(), zlib.compressobj(wbits=bits)
    first, later = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    assert send(first + later * 8000).status == 413  # 8 GiB
    sound = zlib.compress(nested(2), wbits=bits)
    assert f"not valid {encoding}" in send(sound[:-9]).error
    assert "starting" not in launcher.log
    assert send(sound).json["raw"].encode() == nested(2)


def test_gzip_members_are_joined_and_filler_is_refused(capped):
    def send(data):
        return launcher.post(CHAT, data, {"Content-Encoding": "gzip"})

    launcher, empty = capped(), gzip.compress(b"")
    assert "not valid gzip" in send(empty + b"filler").error
    body = nested(2, f'"{random.Random(1).randbytes(200_000).hex()}"')
    members = gzip.compress(body[:-9]) + empty * 9998 + gzip.compress(body[-9:])
    assert send(members).json["raw"].encode() == body


def test_an_encoding_that_cannot_be_read_is_named(capped):
    answer = capped().post(CHAT, gzip.compress(nested(2)), {"Content-Encoding": "zstd"})
    assert (answer.status, "'zstd'" in answer.error) == (415, True)


@pytest.mark.parametrize("leaf", ["1", '"\\ud800"'])
def test_json_may_be_nested_up_to_the_limit(capped, leaf):
    launcher = capped()
    for depth in (255, 900, 2000, 1_000_000):
        answer = launcher.post(CHAT, nested(depth, leaf))
        assert (answer.status, "nested" in answer.error) == (400, True)
    assert "starting" not in launcher.log
    assert launcher.post(CHAT, nested(254, leaf)).status == 200


def test_json_that_would_swell_in_memory_is_refused_unparsed(capped):
    launcher = capped(room=1000 * MIB)
    assert "2,000,000" in launcher.post(CHAT, nested(2, "{}," * 40_000_000 + "1")).error
    assert launcher.post(CHAT, nested(2, "1," * 1_990_000 + "1")).status == 200


def multipart(*names, boundary="boundary=x"):
    head = '--x\r\nContent-Disposition: form-data; name="{}"\r\n\r\na\r\n'
    body = "".join(map(head.format, names)) + "--x--\r\n"
    return body.encode(), {"Content-Type": f"multipart/form-data; {boundary}"}


def urlencoded(*names):
    return "&".join(f"{name}=a" for name in names).encode(), FORM


@pytest.mark.parametrize("form", [multipart, urlencoded])
def test_a_form_may_have_parts_up_to_the_limit(capped, form):
    launcher, others = capped(), ["other"] * 10_000
    for names in (["model", *others], [*others, "model"]):
        answer = launcher.post(AUDIO, *form(*names))
        assert (answer.status, "over 10,000 parts" in answer.text) == (400, True)
    assert "starting" not in launcher.log
    assert launcher.post(AUDIO, *form(*others[1:], "model")).status == 200


def test_the_escapes_in_a_large_form_are_not_undone(capped):
    launcher, escapes = capped(), b"%41" * 20 * MIB
    assert launcher.post(AUDIO, b"model=" + escapes, FORM).status == 404
    assert "'b c'" in launcher.post(AUDIO, b"model=%62+c&file=" + escapes, FORM).error


def test_a_boundary_is_read_as_clients_write_it_and_an_odd_one_is_no_500(capped):
    launcher = capped()
    for boundary in ('charset=utf-8; Boundary="x"', "boundary=x ; charset=utf-8"):
        assert launcher.post(AUDIO, *multipart("model", boundary=boundary)).status == 200
    for boundary in ("boundary*=idna''x", "boundary*=x; boundary*1=y", "boundary=\xff", ""):
        assert launcher.post(AUDIO, *multipart("model", boundary=boundary)).status == 404


def test_broken_json_is_a_400_for_every_kind_of_server_and_loads_none(capped, llama):
    peers = {"p": {"proxy": f"http://127.0.0.1:{free_port()}", "models": ["m"]}}
    launcher = capped(models={"a": standin("a"), "real": llama("Hi.")}, peers=peers)
    routes = (CHAT, "/v1/messages", "/v1/responses", "/v1/embeddings", "/completion")
    for model in ("a", "real", "p/m"):
        paths = [*routes, "/api/chat", *(f"/upstream/{model}{route}" for route in routes)]
        kinds = "application/json", "application/x-www-form-urlencoded"  # as `curl -d` has it
        for path, kind in itertools.product(paths, kinds):
            body = f'{{"model": "{model}", "a": '.encode()
            answer = launcher.post(f"{path}?model={model}", body, {"Content-Type": kind})
            assert (path, answer.status, "not valid JSON" in answer.text) == (path, 400, True)
    assert "starting" not in launcher.log


@pytest.mark.parametrize(
    "head", [["X-Key: " + "secret" * 2000], [f"X-{n}: secret" for n in range(200)], ["secret"]]
)
def test_a_head_that_is_too_large_or_malformed_is_a_400_and_is_not_logged(capped, head):
    launcher = capped()
    with connect(launcher, *head) as link:
        assert answer_on(link).status == 400
    assert launcher.chat("a").status == 200
    assert "secret" not in launcher.log


def test_a_full_queue_refuses_the_next_request_and_loses_none(capped):
    launcher = capped(maxQueue=100, models={"a": standin("a", serialize=True)})
    blocker = launcher.begin_chat("a", pause=600)
    waiting = [launcher.begin_chat("a") for _ in range(99)]
    eventually(lambda: len(launcher.in_flight()) == 100)
    refusal = launcher.chat("a")
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    blocker.close()
    assert {finish(link.getresponse()).status for link in waiting} == {200}


def test_a_client_that_stops_sending_or_only_trickles_is_dropped(capped):
    launcher = capped(clientTimeout=1)
    silent, half_a_head = connect(launcher), connect(launcher)
    half_a_head.sendall(b"POST /v1/mess")
    paused = connect(launcher, f"Content-Length: {MIB}")
    paused.sendall(bytes(MIB - 1))
    trickling = connect(launcher, "Content-Length: 999")
    for _ in range(12):
        trickling.sendall(b" ")
        time.sleep(0.2)
    trickling.setblocking(False)  # so its answer has come while it was still sending
    assert trickling.recv(12) == b"HTTP/1.1 408"
    assert answer_on(paused).status == 408
    assert silent.recv(1) == half_a_head.recv(1) == b""


def test_a_slow_upload_and_a_slow_model_outlast_the_client_timeout(capped):
    body = json.dumps({"model": "a", "messages": HELLO, "pause": 3, "x": "x" * 40_000}).encode()
    with connect(capped(clientTimeout=2), f"Content-Length: {len(body)}") as link:
        for start in range(0, len(body), 2000):
            link.sendall(body[start : start + 2000])
            time.sleep(0.15)
        assert answer_on(link).status == 200


@pytest.mark.skipif(sys.platform != "linux", reason="needs TIOCOUTQ")
@pytest.mark.parametrize("over_tls", [False, True])
def test_a_client_that_reads_slowly_gets_all_of_a_large_reply(launch, tmp_path, over_tls):
    options = {}
    if over_tls:
        cert, key = certificates.issue(tmp_path)
        flags = ["-tls-cert-file", cert, "-tls-key-file", key]
        options = {"flags": flags, "tls": ssl.create_default_context(cafile=cert)}
    launcher = launch({"models": {"a": standin("a")}, "clientTimeout": 2}, **options)
    reply = launcher.begin_chat("a", stream=True, chunks=2, size=12 * MIB).getresponse()
    for _ in range(100):
        reply.read(MIB // 16)
        time.sleep(0.05)
    assert reply.read().endswith(b"data: [DONE]\n\n")


def test_a_client_that_stops_reading_gives_up_its_model(capped):
    models = {"a": standin("a"), "b": standin("b")}
    launcher = capped(clientTimeout=1, models=models)
    stalled = launcher.begin_chat("a", stream=True, chunks=100_000, size=50_000)
    stalled.getresponse()
    assert launcher.chat("b").json["name"] == "b"
    assert launcher.rows()[-1]["resp_status_code"] == 499


@pytest.mark.skipif(sys.platform != "linux", reason="needs TCP_USER_TIMEOUT")
def test_a_client_that_never_reads_a_finished_reply_is_dropped(capped):
    launcher = capped(clientTimeout=1, captureBuffer=100)
    launcher.chat("a", padding="x" * 10 * MIB)
    link = launcher.send("GET", "/api/captures/1")
    port, process = link.sock.getsockname()[1], psutil.Process(launcher.process.pid)

    def is_connected():
        return any(it.raddr and it.raddr.port == port for it in process.net_connections())

    eventually(is_connected)
    eventually(lambda: not is_connected())
    with pytest.raises((ConnectionError, IncompleteRead)):
        link.getresponse().read()


def test_a_server_that_floods_its_output_is_cut_short_in_the_log_and_holds_up_nothing(capped):
    entry = standin("a")
    flood = "head -c 9000000 /dev/zero | tr -c x x; echo; yes"
    entry["cmd"] = f"sh -c '({flood}) & exec {entry['cmd']}'"
    launcher = capped(models={"a": entry}, logToStdout="both")
    assert launcher.chat("a", headers={"User-Agent": "y" * 8000}).status == 200
    eventually(lambda: "lines came too fast to be logged" in launcher.log)
    assert 4096 < max(map(len, launcher.log.splitlines())) < 4200
    assert len(launcher.get("/logs").text) <= 100 << 10


def test_a_reply_that_must_be_read_whole_and_never_ends_is_a_502(capped):
    launcher = capped(models={"a": standin("a", "--endless", translate=True)})
    for streams, words in ((False, "reply of over 256 MiB"), (True, "event of over 64 MiB")):
        answer = launcher.chat("a", stream=streams)
        assert (answer.status, words in answer.error) == (502, True)
