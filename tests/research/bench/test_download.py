"""Against a server of the test's own, on loopback."""

import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dataset_support import write_cub200
from evergrow import DataError
from evergrow.research.bench.data_sets import CUB200
from evergrow.research.bench.download import Download
from evergrow.research.bench.protocols import PROTOCOLS, open_protocol
from evergrow.utils.progress import Progress
from support import packed

CONTENT = np.random.default_rng(0).bytes(2_500_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        if not server.content:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(server.content))
        self.end_headers()
        return self.wfile.write(server.content[: server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.cut, server.asked = CONTENT, None, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def download(server, content=CONTENT):
    return Download(f"http://127.0.0.1:{server.server_port}/set.tgz", f"sha256:{hashlib.sha256(content).hexdigest()}")


def test_a_broken_download_is_not_kept_and_a_whole_one_is_not_repeated(server, cache):
    server.cut = 1_200_000
    with pytest.raises(DataError, match="Try again"):
        download(server).fetch(Progress())
    assert not download(server).file.exists()
    server.cut = None
    assert [download(server).fetch(Progress()) for _ in range(2)] == [cache / "data/set.tgz"] * 2
    assert (download(server).file.read_bytes(), len(server.asked)) == (CONTENT, 2)


def test_other_content_is_not_kept(server, cache):
    with pytest.raises(DataError, match="does not match"):
        download(server, b"expected").fetch(Progress())
    assert not any(file.stat().st_size for file in (cache / "data").iterdir())


def test_a_missing_file_names_the_remedy(server):
    server.content = b""
    with pytest.raises(DataError, match=r"404.*your own copy with data"):
        download(server).fetch(Progress())


def test_a_protocol_without_data_downloads_it_unless_the_run_is_dry(server, tmp_path, monkeypatch):
    server.content = packed(write_cub200(tmp_path), tmp_path / "birds.tgz").read_bytes()
    data_set = replace(CUB200, download=download(server, server.content))
    monkeypatch.setitem(PROTOCOLS, "cub200", replace(PROTOCOLS["cub200"], data_set=data_set))
    sizes = [len(open_protocol("cub200", None, None, Progress(), fetch).train) for fetch in (False, True, False)]
    assert (sizes, len(server.asked)) == ([5994, 12, 12], 1)
