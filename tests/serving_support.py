"""A real server on loopback, in a thread of this process."""

import hashlib
import io
import secrets
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from PIL import Image

from evergrow.cli import main
from evergrow.server.app import Server, create_app, listen
from evergrow.server.served import ServerOptions
from evergrow.storage.model_folder import ModelFolder
from support import contents, picture


def png(colour, number=0):
    content = io.BytesIO()
    Image.fromarray(picture(colour, number)).save(content, "PNG")
    return content.getvalue()


def uploads(colours, count=1, start=0):
    numbers = range(start, start + count)
    return [("images", (f"{colour}-{number}.png", png(colour, number))) for colour in colours for number in numbers]


@contextmanager
def serving(path, backbone, token=None, port=0, settings=(), **options):
    """Serve a model, and yield a client of that server."""
    settings = {"backbone": str(backbone), "image_size": 32, **dict(settings)}
    app = create_app(ServerOptions(path, settings=settings, device="cpu", precision="float32", **options), token)
    server = Server(app)
    with listen("127.0.0.1", port) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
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
    """Wait until the server has learned all labels and renewed its guesses, and return its status."""

    def status_if_settled():
        status = client.get("/api/page/status").json()
        return status if status["is_settled"] else None

    return until(status_if_settled)


def stored(shop):
    """Return the number of photos per class in the model on disk."""
    return ModelFolder(shop).summary().info()["images"]


def teach(client, colours, count=6):
    for colour in colours:
        assert client.post("/api/learn", files=uploads([colour], count), data={"label": colour}).status_code == 200


def kept(shop):
    """Return the number of files in each subfolder of the photo folder."""
    folders = (each for each in Path(f"{shop}-photos").iterdir() if each.is_dir())
    return {folder.name: len(list(folder.iterdir())) for folder in folders}


def command(*words):
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, words)))


def added(client, colours, count=1, start=50, **data):
    """Put new photos in the inbox, and return their ids."""
    response = client.post("/api/inbox", files=uploads(colours, count, start), data=data)
    return [photo["id"] for photo in response.json()["photos"]]


def act(client, kind, photos=(), label=None, id_=None, **more):
    """Send an action as the page does. Return its id, and the server's message or error."""
    labels = [label] if label else []
    body = {"id": id_ or secrets.token_hex(4), "kind": kind, "photos": photos, "labels": labels, **more}
    answer = client.post("/api/page/act", json=body)
    return body["id"], answer.json().get("said") or answer.json().get("detail")


def waiting(client):
    settled(client)
    return client.get("/api/inbox").json()["photos"]


def examples(client, name):
    return client.get("/api/examples", params={"class": name}).json()["examples"]


def id_of(content):
    return hashlib.sha256(content).hexdigest()[:16]


def files_holding(shop, secret):
    """Return the files of the model and of its folder of photos in which these bytes occur."""
    files = contents(shop) | contents(f"{shop}-photos")
    return [file for file, content in files.items() if secret in content]
