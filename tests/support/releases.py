"""A stand-in for GitHub's releases, and archives to publish on it."""

import contextlib
import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LLAMA_CPP, LEMONADE = "ggml-org/llama.cpp", "lemonade-sdk/llamacpp-rocm"


def wrapper(server, before=""):
    return f'#!/bin/sh\n{before}\nexec {server} "$@"\n'.encode()


def tar(*members, mode="w:gz"):
    """A member is (name, bytes), or (name, tar's type, target)."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode) as archive:
        for name, content, *target in members:
            info = tarfile.TarInfo(name)
            if target:
                info.type, info.linkname, content = content, target[0], b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def zipped(*members):
    """A member is (name, bytes), or (name, target) for a link. No file is executable."""
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, content in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
            archive.writestr(info, content)
    return out.getvalue()


class GitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.releases, self.files = {}, {}
        self.cuts = []  # Each download takes one, and ends after that many bytes.
        self.starts = []  # Each download began at one of these offsets.
        self.takes_ranges, self.status = True, 200

    def publish(self, repository, tag, name, data, **fields):
        path = f"/{repository}/releases/download/{tag}/{name}"
        self.files[path] = data
        asset = {"name": name, "size": len(data), "state": "uploaded"}
        asset |= {"digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}
        asset |= {"browser_download_url": self.url + path, **fields}
        self.releases.setdefault(repository, {}).setdefault(tag, []).append(asset)
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path in self.server.files:  # GitHub keeps the files elsewhere.
            return self.answer(302, b"", Location=f"/stored{self.path}")
        if data := self.server.files.get(self.path.removeprefix("/stored")):
            return self.send_file(data)
        asked = re.fullmatch(r"/repos/(.+)/releases(?:\?.*|/tags/(.+))", self.path)
        tags = self.server.releases.get(asked[1], {}) if asked else {}
        releases = {tag: {"tag_name": tag, "assets": tags[tag]} for tag in reversed(tags)}
        found = asked and (releases.get(asked[2]) if asked[2] else [*releases.values()])
        return self.answer(404 if found is None else self.server.status, json.dumps(found).encode())

    def send_file(self, data):
        asked = self.server.takes_ranges and self.headers["Range"]
        self.server.starts.append(start := int(asked[6:-1]) if asked else 0)
        if start >= len(data):
            return self.answer(416, b"")
        cut = self.server.cuts.pop(0) if self.server.cuts else None
        return self.answer(206 if asked else 200, data[start:], cut)

    def answer(self, status, body, cut=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])


@contextlib.contextmanager
def serving():
    with GitHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
