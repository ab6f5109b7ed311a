"""The fixtures that all tests can use."""

import gc
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from evergrow import Classifier
from support import CPU_FLOAT32, SMALL_HEADS, forget_shared_backbones, save_tiny_siglip, save_tiny_timm, save_tiny_vit
from text_support import save_tiny_bert

LOCAL_URL_PREFIXES = ("http://127.0.0.1:", "file:", "data:", "blob:")

gc.set_threshold(100_000)  # with PyTorch and transformers loaded, every full collection is slow
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--firefox", metavar="PATH", help="Run the browser tests in this Firefox instead of Chromium.")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """The cache folder for fixtures that serve several tests, so that none of them touches the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVERGROW_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache folder for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("EVERGROW_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_shared_backbones():
    """Some tests fake a CPU on which `auto` is another precision, so no test may reuse an earlier one's backbone."""
    forget_shared_backbones()


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """Make the device `auto` the CPU on every machine, even in a process that a test starts."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The folder of a tiny random ViT."""
    folder = tmp_path_factory.mktemp("backbone")
    save_tiny_vit(folder)
    return folder


@pytest.fixture(scope="session", params=["siglip", "test_resnet", "test_convnext"])
def other_backbone(request, tmp_path_factory):
    """The folder of a tiny random backbone that is not a plain ViT."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "siglip":
        save_tiny_siglip(folder)
    else:
        save_tiny_timm(folder, request.param)
    return folder


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    """The folder of a tiny random SigLIP, with its text tower."""
    folder = tmp_path_factory.mktemp("siglip")
    save_tiny_siglip(folder)
    return folder


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """The folder of a tiny random text encoder."""
    return str(save_tiny_bert(tmp_path_factory.mktemp("bert")))


@pytest.fixture(scope="session")
def tiny(backbone):
    """A function that makes a Classifier on the tiny ViT. By default, that is ConvPrompt with the prototype head."""

    def make(recipe=None, **given):
        defaults = {**CPU_FLOAT32, "backbone": backbone, "image_size": 32, "epochs": 2, "batch_size": 5}
        if not recipe:
            recipe = "convprompt"
            defaults["head"] = "prototype"
        defaults |= SMALL_HEADS.get(given.get("head", recipe), {})
        return Classifier(recipe, **(defaults | given))

    return make


@pytest.fixture(scope="session")
def reference():
    """A function that returns the path of reference data from outside the repository, or skips the test without it."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / name
        if not path.exists():
            pytest.skip(f"the reference files {name} are not beside this checkout")
        return path

    return find


@pytest.fixture(scope="module")
def browser(pytestconfig):
    """Chromium, which `make test` installs where there is none, or else Firefox. Its camera shows a test picture."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if firefox := pytestconfig.getoption("firefox"):
            camera = {"media.navigator.streams.fake": True, "media.navigator.permission.disabled": True}
            launched = playwright.firefox.launch(
                channel="moz-firefox", executable_path=firefox, firefox_user_prefs=camera
            )
        else:
            installed = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
            camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
            launched = playwright.chromium.launch(executable_path=installed, args=camera)
        with launched:
            yield launched


@pytest.fixture
def page(browser):
    """A page on which no script may fail, and from which no request may leave this machine."""
    faults = []

    def check_request(request):
        if not request.url.startswith(LOCAL_URL_PREFIXES):
            faults.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", check_request)
        yield page
    assert faults == []


@pytest.fixture
def light_penalties(monkeypatch):
    """The finder's penalties suit hundreds of informative channels, and would flatten those of a tiny backbone."""
    monkeypatch.setattr("evergrow.locate.objects.CENTRENESS_PENALTY", 1)
    monkeypatch.setattr("evergrow.locate.objects.DISTANCE_PENALTY", 0.1)


@pytest.fixture
def two_threads():
    """Let PyTorch use two threads, even on a machine where it would use one."""
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)
