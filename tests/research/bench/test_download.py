"""Downloads, from a server that each test starts on the loopback interface."""

import hashlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dataset_support import write_cub200
from evergrow import DataError
from evergrow.research.bench.data_sets import CUB200, Download
from evergrow.research.bench.protocols import PROTOCOLS, open_protocol
from evergrow.utils.reporting import Progress
from http_support import running
from support import packed

CONTENT = np.random.default_rng(0).bytes(2_500_000)


class Handler(BaseHTTPRequestHandler):
    """Sends `server.content`, but stops after `server.max_bytes`. Without content, it answers 404."""

    def do_GET(self):
        server = self.server
        server.request_count += 1
        if not server.content:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", len(server.content))
        self.end_headers()
        self.wfile.write(server.content[: server.max_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.content = CONTENT
        server.max_bytes = None
        server.request_count = 0
        yield server


def download_from(server, expected_content=CONTENT):
    checksum = f"sha256:{hashlib.sha256(expected_content).hexdigest()}"
    return Download(f"http://127.0.0.1:{server.server_port}/set.tgz", checksum)


def test_a_broken_download_is_not_kept_and_a_complete_one_is_not_repeated(server, cache):
    download = download_from(server)
    server.max_bytes = 1_200_000
    with pytest.raises(DataError, match="Try again"):
        download.fetch(Progress())
    assert not download.file.exists()

    server.max_bytes = None
    assert download.fetch(Progress()) == cache / "data/set.tgz"
    assert download.file.read_bytes() == CONTENT
    assert server.request_count == 2

    assert download.fetch(Progress()) == cache / "data/set.tgz"
    assert server.request_count == 2


def test_a_download_with_the_wrong_checksum_is_not_kept(server, cache):
    with pytest.raises(DataError, match="does not match"):
        download_from(server, b"other content").fetch(Progress())
    assert all(file.stat().st_size == 0 for file in (cache / "data").iterdir())


def test_the_error_for_a_missing_archive_names_the_remedy(server):
    server.content = b""
    with pytest.raises(DataError, match=r"404.*your own copy with data"):
        download_from(server).fetch(Progress())


def test_a_protocol_downloads_its_data_except_in_a_dry_run(server, tmp_path, monkeypatch):
    server.content = packed(write_cub200(tmp_path), tmp_path / "birds.tgz").read_bytes()
    data_set = replace(CUB200, download=download_from(server, server.content))
    monkeypatch.setitem(PROTOCOLS, "cub200", replace(PROTOCOLS["cub200"], data_set=data_set))

    def count_training_images(fetch):
        return len(open_protocol("cub200", None, None, Progress(), fetch).train)

    assert count_training_images(fetch=False) == 5994  # the published size
    assert count_training_images(fetch=True) == 12
    assert count_training_images(fetch=False) == 12  # a dry run uses the archive once it is cached
    assert server.request_count == 1
