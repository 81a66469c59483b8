"""Stands in for Hugging Face on loopback, with the routes that huggingface_hub calls."""

import contextlib
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(
    r"/api/models/(?P<described>[^/]+/[^/]+)(?:/(?P<view>revision|tree)/(?P<at>[^/]+))?"
    r"|/(?P<cdn>cdn/)?(?P<read>[^/]+/[^/]+)/resolve/[^/]+/(?P<file>.+)"
)


@dataclass
class Repository:
    files: dict[str, bytes]
    token: str = ""  # Its files need this token.
    is_private: bool = False  # So does its description.
    claimed_sizes: dict[str, int] = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(json.dumps(self.tree()).encode()).hexdigest()

    def tree(self):
        return [self._item(name, data) for name, data in self.files.items()]

    def _item(self, name, data):
        size = self.claimed_sizes.get(name, len(data))
        git_id = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        item = {"type": "file", "path": name, "size": size, "oid": git_id}
        large = {"oid": hashlib.sha256(data).hexdigest(), "size": size, "pointerSize": 134}
        return item | {"lfs": large} if len(data) > 1000 else item


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, route = self.server, _ROUTE.fullmatch(unquote(urlsplit(self.path).path))
        name = route and (route["described"] or route["read"])
        repository = hub.repositories.get(name)
        is_let_in = repository and self.headers["Authorization"] == f"Bearer {repository.token}"
        if hub.status:
            self.answer(hub.status, {"error": "Trouble."})
        elif not repository or (repository.is_private and not is_let_in and not route["cdn"]):
            status = 404 if self.headers["Authorization"] else 401
            self.answer(status, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"})
        elif route["at"] not in (None, "main", repository.commit):
            self.answer(404, {}, {"X-Error-Code": "RevisionNotFound"})
        elif route["view"] == "tree":
            self.answer(200, repository.tree())
        elif route["described"]:
            self.answer(200, {"id": name, "sha": repository.commit})
        elif route["cdn"]:
            hub.tokens_at_the_cdn.append(self.headers["Authorization"])
            self.send_file(route["file"], repository.files[route["file"]])
        elif repository.token and not is_let_in:
            self.answer(401, {"error": "Access is restricted."}, {"X-Error-Code": "GatedRepo"})
        else:  # As on the real hub, the bytes come from another host.
            self.answer(302, {}, {"Location": f"http://localhost:{hub.server_port}/cdn{self.path}"})

    def answer(self, status, value, headers=None):
        self.begin(status, len(body := json.dumps(value).encode()), headers or {})
        self.wfile.write(body)

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, name, data):
        hub, wanted = self.server, self.headers["Range"]
        start = int(wanted[6:-1]) if wanted and hub.takes_ranges else 0
        hub.reads.append((name, start))
        span = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.begin(206 if start else 200, len(data) - start, span)
        data, step = hub.spoil(data), len(data) // 20 + 1
        with contextlib.suppress(ConnectionError):
            for at in range(start, len(data), step):
                if hub.before_piece(at / len(data)) is False:
                    return
                self.wfile.write(data[at : at + step])


@contextlib.contextmanager
def serving():
    """`before_piece` gets the share of the file that is out. It may wait, or cut it with False."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        vars(hub).update(repositories={}, reads=[], tokens_at_the_cdn=[], status=0)
        vars(hub).update(takes_ranges=True, spoil=lambda it: it, before_piece=lambda _: None)
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        hub.env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "", "HF_HUB_DOWNLOAD_TIMEOUT": "60"}
        hub.env |= dict.fromkeys(("LLAMA_CACHE", "HF_HUB_CACHE", "MODEL_ENDPOINT"), "")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
