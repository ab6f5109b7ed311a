"""HTTP servers from the standard library, which tests run on the loopback interface."""

import ssl
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def running(server):
    """Run a server on a background thread, and close it at the end."""
    with server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def hosted(folder, certificate=None):
    """Serve a folder, and yield its address. With a `certificate`, the server uses HTTPS."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    scheme = "http"
    if certificate:
        server.socket = with_tls(server.socket, certificate)
        scheme = "https"
    with running(server):
        yield f"{scheme}://127.0.0.1:{server.server_port}/"


def with_tls(server_socket, certificate):
    """Wrap a server's socket in TLS. The certificate's key must be next to it, with the suffix `.key`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    return context.wrap_socket(server_socket, server_side=True)
