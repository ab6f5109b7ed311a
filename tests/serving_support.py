"""A real server on loopback, in a thread of this process."""

import io
import threading
import time
from contextlib import contextmanager

import httpx2
from PIL import Image

from evergrow.server.app import Server, create_app, listening
from evergrow.server.served import Options
from evergrow.storage.folder import ModelFolder
from support import picture


def png(colour, number=0):
    Image.fromarray(picture(colour, number)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def uploads(colours, count=1, start=0):
    numbers = range(start, start + count)
    return [("images", (f"{colour}-{number}.png", png(colour, number))) for colour in colours for number in numbers]


@contextmanager
def serving(path, backbone, token=None, port=0, settings=(), **options):
    """Gives a client of it."""
    settings = {"backbone": str(backbone), "image_size": 32, **dict(settings)}
    app = create_app(Options(path, settings=settings, device="cpu", precision="float32", **options), token)
    server = Server(app)
    with listening("127.0.0.1", port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx2.Client(base_url=address, timeout=120, trust_env=False) as client:
                assert client.get("/health").status_code == 200
                yield client
        finally:
            server.should_exit = True
            thread.join()


def until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError("It never happened.")


def settled(client):
    """Wait until the server has learned all answers, and has guessed again."""
    return until(lambda: (now := client.get("/api/page/status").json())["is_settled"] and now)


def stored(shop):
    return ModelFolder(shop).summary().info()["images"]


def teach(client, colours, count=6):
    for colour in colours:
        assert client.post("/api/learn", files=uploads([colour], count), data={"label": colour}).status_code == 200
