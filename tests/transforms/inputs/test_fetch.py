import gzip
import hashlib
import os
import random
import shutil
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from shardmill.errors import StorageError, UsageError
from tests.support import ROOT
from transforms.inputs import download as module
from transforms.inputs.cache import cache_folder
from transforms.inputs.fetch import CORPORA, fetch, is_download

BODY = random.Random(0).randbytes(100_000)


class Handler(BaseHTTPRequestHandler):
    """Serves one file. Each request takes its quirks from the server's script, then its habits."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        quirk = {**server.habits, **(server.script.pop(0) if server.script else {})}.get
        body = quirk("body", BODY)
        version = f'"{hashlib.sha256(body).hexdigest()}"'
        status, headers = quirk("status", 200), dict(quirk("headers", {}))
        if validator := quirk("validator", "ETag"):
            headers[validator] = version
        current = self.headers.get("If-Range", version) == version or quirk("ignores_if_range")
        if status == 200 and self.headers["Range"] and current and quirk("ranges", True):
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), int(last or len(body) - 1)
            status = 206 if first < len(body) else 416
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            body = body[first : last + 1]
        framing = quirk("framing", "length")
        if framing == "length":
            headers["Content-Length"] = len(body)
        elif framing == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        quirk("wait", lambda: None)()
        with suppress(OSError):
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body[: quirk("cut")])

    def log_message(self, *_):
        pass


@contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}/a/songs.zip"
        server.requests, server.script, server.habits = [], [], {}
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(module, "_PAUSES", (0, 0))
    return tmp_path / "cache"


def fetched(location):
    return Path(fetch(location)).read_bytes()


def ranges(server):
    return [request["Range"] for request in server.requests]


def test_is_download():
    assert all(map(is_download, ["https://a/b", "HTTP://a/b", "corpus:enwik9"]))
    assert not any(map(is_download, ["gs://a/b", "corpus", "http/a", "./corpus:a"]))


def test_cache_folder(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("SHARDMILL_CACHE", "link")
    assert cache_folder() == str(tmp_path / "real")
    monkeypatch.delenv("SHARDMILL_CACHE")
    assert cache_folder() == str(tmp_path / "xdg/shardmill")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == str(tmp_path / ".cache/shardmill")


def test_downloads_once_and_records_the_checksum(server, cache, capsys, monkeypatch):
    monkeypatch.setitem(CORPORA, "local", server.url)
    path = Path(fetch(server.url))
    assert fetch(server.url + "#part") == fetch("corpus:local") == str(path)
    assert (path.name, path.read_bytes(), len(server.requests)) == ("songs.zip", BODY, 1)
    assert path.is_relative_to(cache)
    digest = hashlib.sha256(BODY).hexdigest()
    assert Path(f"{path}.sha256").read_text() == f"{digest}  songs.zip\n"
    out, err = capsys.readouterr()
    assert (out, err.count(digest)) == ("", 1)


@pytest.mark.parametrize(
    ("ending", "name"),
    [("?v=2", "songs.zip"), ("/é b.mid", "é b.mid"), ("/..%2F..%2Fx", "x"), ("/..", "download")],
)
def test_names(server, cache, ending, name):
    path = Path(fetch(server.url + ending))
    assert (path.name, path.parents[2]) == (name, cache)
    assert str(path) != fetch(server.url)


def test_a_damaged_copy_is_replaced(server, capsys):
    Path(fetch(server.url)).write_bytes(BODY[::-1])
    assert fetched(server.url) == BODY
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("habits", "expected"),
    [
        ({}, [None, "bytes=1000-"]),
        ({"validator": "Last-Modified"}, [None, "bytes=1000-"]),
        ({"ranges": False}, [None, "bytes=1000-"]),
        ({"validator": None}, [None, None]),
        ({"validator": None, "headers": {"ETag": 'W/"weak"'}}, [None, None]),
        ({"framing": "chunks"}, [None, None]),
    ],
)
def test_a_cut_connection(server, habits, expected):
    server.habits, server.script = habits, [{"cut": 1000}]
    assert fetched(server.url) == BODY
    assert ranges(server) == expected


def test_a_server_that_states_no_size(server):
    server.habits = {"framing": None}
    with pytest.raises(StorageError, match="gives no length"):
        fetch(server.url)


def test_progress_earns_more_attempts(server):
    server.habits = {"cut": 10_000}
    assert fetched(server.url) == BODY


@pytest.mark.parametrize("ignores_if_range", [False, True])
@pytest.mark.parametrize("body", [BODY[::-1], b"short"], ids=["same size", "shorter"])
def test_a_file_that_changed(server, body, ignores_if_range):
    server.script = [{"cut": 1000, "body": BODY}]
    server.habits = {"body": body, "ignores_if_range": ignores_if_range}
    assert fetched(server.url) == body


def test_a_later_call_resumes_through_a_redirect(server, cache):
    with serving() as mirror:
        server.habits = {"status": 302, "headers": {"Location": mirror.url + ".moved"}}
        mirror.script = [{"cut": 1000}, {"status": 503}, {"status": 503}]
        with pytest.raises(StorageError, match=f"{server.url}: HTTP 503"):
            fetch(server.url)
        assert not list(cache.rglob("songs.zip"))
        assert fetched(server.url) == BODY
        assert ranges(mirror)[3:] == ["bytes=1000-"]


def test_content_encoding_is_left_alone(server):
    packed = gzip.compress(BODY)
    server.habits = {"body": packed, "headers": {"Content-Encoding": "gzip"}}
    assert fetched(server.url) == packed
    assert server.requests[0]["Accept-Encoding"] == "identity"


@pytest.mark.parametrize(
    ("status", "error", "requests"),
    [(404, UsageError, 1), (403, StorageError, 1), (204, StorageError, 1), (500, StorageError, 3)],
)
def test_statuses(server, status, error, requests):
    server.habits = {"status": status}
    with pytest.raises(error, match=f"{server.url}: HTTP {status}"):
        fetch(server.url)
    assert len(server.requests) == requests


def test_no_password_is_sent(server, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.script = [{"status": 302, "headers": {"Location": server.url + ".moved"}}]
    assert fetched(server.url) == BODY
    assert [request["Authorization"] for request in server.requests] == [None, None]


def test_a_redirect_loop(server):
    server.habits = {"status": 302, "headers": {"Location": server.url}}
    with pytest.raises(StorageError, match=server.url):
        fetch(server.url)


def test_a_silent_server(server, monkeypatch):
    monkeypatch.setattr(module, "_TIMEOUT_SECONDS", 0.02)
    over = threading.Event()
    server.habits = {"wait": over.wait}
    try:
        with pytest.raises(StorageError, match="timed out"):
            fetch(server.url)
    finally:
        over.set()


def test_a_cache_that_cannot_be_written(server, cache):
    cache.write_text("")
    with pytest.raises(StorageError, match=f"{server.url} to {cache}"):
        fetch(server.url)


def test_wrong_locations(server):
    with pytest.raises(UsageError, match="Did you mean corpus:jsb_chorales"):
        fetch("corpus:jsb")
    for location in ("https://", "http://[", server.url.replace("//", "//me:secret@")):
        with pytest.raises(UsageError) as caught:
            fetch(location)
        assert "secret" not in str(caught.value)


def test_two_processes_download_once(server):
    asked, go = threading.Event(), threading.Event()
    server.habits = {"wait": lambda: (asked.set(), go.wait(60))}
    code = f"from transforms.inputs.fetch import fetch; print(fetch({server.url!r}))"
    command = [sys.executable, "-c", code]
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    first = subprocess.Popen(command, **options)
    try:
        assert asked.wait(60)
        second = subprocess.Popen(command, **options)
        assert "Waiting" in second.stderr.readline()
    finally:
        go.set()
    (path,) = {process.communicate()[0].strip() for process in (first, second)}
    assert (Path(path).read_bytes(), len(server.requests)) == (BODY, 1)


def test_plain_progress(server, capsys, monkeypatch):
    monkeypatch.setattr(module, "_REPORT_SECONDS", 0)
    fetch(server.url)
    assert "songs.zip: 0.1 of 0.1 MB\n" in capsys.readouterr().err


def test_a_bar_on_a_terminal_needs_no_thread(server, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    threads = set()

    def wait():
        threads.update(type(thread).__module__ for thread in threading.enumerate())
        time.sleep(0.11)

    server.habits = {"wait": wait}
    fetch(server.url)
    assert "/100.0 kB" in capsys.readouterr().err
    assert "rich.live" not in threads


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(server, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(command.split() + files, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as secure:
        with pytest.raises(StorageError, match="certificate"):
            fetch(secure.url)
        monkeypatch.setenv("SSL_CERT_FILE", os.fspath(certificate))
        secure.script = [{"status": 302, "headers": {"Location": server.url}}, {"cut": 1000}]
        with pytest.raises(StorageError, match="insecure"):
            fetch(secure.url)
        assert not server.requests
        assert fetched(secure.url) == BODY
