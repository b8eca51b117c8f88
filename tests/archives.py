"""GEO, GDC and the pinned downloads on loopback, with faults on demand."""

import gzip
import hashlib
import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest


class Archives:
    """`files` maps a path to its bytes. `faults[path]` lists what goes wrong with its next
    requests: an HTTP status, "cut", "short", "corrupt", "html", "gzip" or "no range"."""

    def __init__(self):
        self.files = {}
        self.hits = []
        self.faults = defaultdict(list)
        self.requests = []  # time, path, Range
        self.largest_page = 1000

    def add_series(self, accession, folder, name, content):
        path = f"/geo/series/GSE{accession[3:-3]}nnn/{accession}/{folder}/{name}"
        self.files[path] = content
        return path

    def add_file(self, project, sample, content, *, sample_type="Primary Tumor", **more):
        file_id = f"{len(self.hits):08d}-0000-4000-8000-000000000000"
        aliquots = [{"submitter_id": more.get("aliquot", f"{sample}-01D-0001-05")}]
        described = {"submitter_id": sample, "sample_type": sample_type}
        described["portions"] = [{"analytes": [{"aliquots": aliquots}]}]
        case = {"submitter_id": sample[:12], "project": {"project_id": project}}
        self.hits.append(
            {
                "file_id": file_id,
                "file_name": f"{file_id}.{more.get('ending', 'level3betas.txt')}",
                "md5sum": hashlib.md5(content).hexdigest(),
                "file_size": len(content),
                "data_type": more.get("data_type", "Methylation Beta Value"),
                "platform": more.get("platform", "Illumina Human Methylation 27"),
                "cases": [case | {"samples": [described]} | more.get("case", {})],
            }
        )
        self.files[f"/gdc/data/{file_id}"] = content
        return f"/gdc/data/{file_id}"

    def asked(self, path):
        return [wanted for _, asked, wanted in self.requests if asked == path]

    def body(self, path):
        if not path.endswith("/"):
            return self.files.get(path)
        names = [name.removeprefix(path) for name in self.files if name.startswith(path)]
        links = ["?C=N;O=D", "/geo/series/", *map(quote, names), "https://example.invalid/policy"]
        page = "".join(f'<a href="{link}">{link}</a>\n' for link in links)
        return f"<html><pre>{page}</pre></html>".encode() if names else None

    def search(self, query):
        wanted = {t["content"]["field"]: t["content"]["value"] for t in query["filters"]["content"]}
        hits = [
            hit
            for hit in self.hits
            if hit["data_type"] in wanted["data_type"]
            and hit["cases"][0]["project"]["project_id"] in wanted["cases.project.project_id"]
        ]
        fields = query["fields"].split(",")
        page = hits[query.get("from", 0) :][: min(query.get("size", 10), self.largest_page)]
        data = {"hits": _only(page, fields), "pagination": {"total": len(hits)}}
        return json.dumps({"data": data}).encode()


def _only(node, fields):
    if isinstance(node, list):
        return [_only(item, fields) for item in node]
    below = {
        key: [f.removeprefix(f"{key}.") for f in fields if f.startswith(f"{key}.")] for key in node
    }
    return {
        key: value if key in fields else _only(value, below[key])
        for key, value in node.items()
        if key in fields or below[key]
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(self.server.archives.body(unquote(self.path)))

    def do_POST(self):
        query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._reply(self.server.archives.search(query) if self.path == "/gdc/files" else None)

    def _reply(self, body):
        archives, path, wanted = self.server.archives, unquote(self.path), self.headers["Range"]
        archives.requests.append((time.monotonic(), path, wanted))
        fault = archives.faults[path].pop(0) if archives.faults[path] else None
        if body is None or isinstance(fault, int):
            return self._send(fault or 404, b"", {"Retry-After": "1"} if fault == 429 else {})
        status, headers = 200, {"ETag": f'"{hashlib.md5(body).hexdigest()}"'}
        unchanged = self.headers["If-Range"] in (None, headers["ETag"])
        if wanted and unchanged and fault not in ("no range", "gzip"):
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            if start >= len(body):
                return self._send(416, b"", {})
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        if fault == "gzip":
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        half = body[: len(body) // 2]
        damaged = {"short": half, "corrupt": half + b"#" + body[len(half) + 1 :]}
        body = (damaged | {"html": b"<html>Down for maintenance</html>"}).get(fault, body)
        return self._send(status, body, headers, half if fault == "cut" else body)

    def _send(self, status, body, headers, sent=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Archives that the product, in this process or a child, uses in place of the real ones."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.archives = archives = Archives()
    archives.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for service in ("geo", "gdc", "pinned"):
            patch.setenv(f"RMO_{service.upper()}_URL", f"{archives.url}/{service}")
        patch.setenv("RMO_RETRY_SECONDS", "0.001")
        try:
            yield archives
        finally:
            server.shutdown()
            server.server_close()


@pytest.fixture
def archives():
    with serving() as started:
        yield started
