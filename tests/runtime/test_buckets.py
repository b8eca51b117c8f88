"""S3's faults, against moto and loopback ports of the tests' own."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rmo_dask.runtime.locations import filesystem, redact


def only_line(done):
    (line,) = done.stderr.splitlines()
    return line


def test_a_missing_bucket_is_named_and_not_made(s3_server, rmo, tmp_path):
    (tmp_path / "betas.tsv").write_text("id\tS1\ncg00000292\t0.5\n")
    done = rmo("ingest", tmp_path / "betas.tsv", "--store", "s3://rmo-absent/store", code=2)
    assert "There is no bucket s3://rmo-absent" in only_line(done)


def test_missing_credentials_are_named(bucket, rmo, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "there are no credentials" in only_line(rmo("inspect", f"{bucket}/store", code=1))


def test_an_endpoint_that_does_not_answer_is_named(s3_server, rmo, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        done = rmo("inspect", "s3://bucket/model.rmo", code=1)
    assert "Cannot use s3://bucket: S3 does not answer" in only_line(done)


@pytest.mark.parametrize("readable", [False, True])
def test_a_denial_is_named_whether_it_comes_first_or_on_writing(
    readable, s3_server, rmo, monkeypatch, tmp_path
):
    class Denying(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 403, b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>"
            if readable and self.command != "PUT":
                status, body = (200, b"<ListBucketResult/>") if "?" in self.path else (404, b"")
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_PUT = do_GET

        def log_message(self, *_):
            pass

    (tmp_path / "betas.tsv").write_text("id\tS1\ncg00000292\t0.5\n")
    with HTTPServer(("127.0.0.1", 0), Denying) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        done = rmo("ingest", tmp_path / "betas.tsv", "--store", "s3://bucket/store", code=1)
        server.shutdown()
    assert "access is denied" in only_line(done)


def test_credentials_in_a_url_are_refused_unseen(s3_server):
    with pytest.raises(ValueError, match="s3://bucket/store must be") as refusal:
        filesystem("s3://KEYID:sec/ret+1@bucket/store")
    assert "ret+1" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p@ss@host/a?signature=1 now", "at https://host/a now"),
        ("s3://KEY:a/b@bucket/store", "s3://bucket/store"),
        ("https://host:8080/me@home/model", "https://host:8080/me@home/model"),
        ("s3://bucket/me@home", "s3://bucket/me@home"),
    ],
)
def test_urls_are_shown_without_their_secrets(text, shown):
    assert redact(text) == shown
