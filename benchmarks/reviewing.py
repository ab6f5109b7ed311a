"""The page at work: its speed with a full inbox, and how few actions label a heap of photos."""

import argparse
import secrets
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np
from playwright.sync_api import sync_playwright

from evergrow import Classifier
from evergrow.data.images.formats import ImageBytes
from evergrow.server.served import ServerOptions
from evergrow.server.served_folder import ServedFolder
from evergrow.server.workplace.workplace import Workplace
from remembering import cache_embeddings
from serving import served, with_feature, write_model

WAITING, CLASSES, REPEATS, ANSWERS = 10_000, 1000, 5, 40
PHOTOS, ACTIONS, DRAWS = 300, 40, 3
FIRST_SCREEN = """() => {
    const pictures = [...document.querySelectorAll(".photo img")];
    const inView = pictures.filter((each) => each.getBoundingClientRect().top < innerHeight);
    return inView.length && inView.every((each) => each.naturalWidth) && performance.now();
}"""


def speed(root: Path) -> None:
    """A tenth of the photos is of classes that the model lacks."""
    model = Classifier.load(shop := write_model(root / "shop", CLASSES, per_class=5))
    workplace = Workplace(ServedFolder(options := ServerOptions(shop)), options)
    photos = [with_feature(model, 10**6 + number, number % (CLASSES * 10 // 9)) for number in range(WAITING)]
    workplace.add(photos, [each.measured for each in photos])
    workplace.start()
    workplace.close()
    with served(shop) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        screens, answers = [], []
        for _ in range(REPEATS):
            (page := browser.new_page()).goto(str(client.base_url), wait_until="commit")
            screens.append(page.wait_for_function(FIRST_SCREEN).json_value() / 1000)
        page.locator(".photo").first.focus()
        for _ in range(ANSWERS):
            page.wait_for_timeout(600)
            with page.expect_request_finished(lambda request: request.url.endswith("/act")) as sent:
                page.keyboard.press("1")
            answers.append(sent.value.timing["responseEnd"])
            page.keyboard.press("ArrowRight")
    print(f"The first screen, with its pictures: {median(screens):.2f} s, at most {max(screens):.2f} s.")
    print(f"An answer, while earlier ones are learned: {median(answers):.0f} ms, at most {max(answers):.0f} ms.")


def labelled_right(root: Path, files: list[Path], in_order: bool) -> tuple[float, int]:
    """Give the share of the photos that end with their right label, and the number of actions.

    The user names each group of unknown photos after most of them, without taking the odd ones out. Then they answer
    single photos from the top, and keep an action for confirming each group that is left. In a random order they
    answer single photos, and confirm all guesses with the last action.
    """
    workplace = Workplace(ServedFolder(options := ServerOptions(root / "model", keeps_photos=False)), options)
    workplace.start()
    hashes = workplace.add([ImageBytes(file.name, file.read_bytes()) for file in files])
    truth, actions = dict(zip(hashes, (file.parent.name for file in files), strict=True)), 0
    while True:
        while not workplace.status()["is_settled"]:
            time.sleep(0.01)
        if actions == ACTIONS or not (groups := workplace.groups()):
            break
        guesses, left = workplace.ranking.guesses, ACTIONS - actions
        guessed = [group for group in groups if group.kind in ("doubtful", "sure")]
        if not in_order:
            waiting = [photo for photo in hashes if photo not in workplace.taught.labels]
            labels = {waiting[0]: truth[waiting[0]]} if left > 1 else {each: guesses[each].label for each in waiting}
        elif guessed and (left <= len(guessed) or groups[0].kind == "sure"):
            labels = {photo: guesses[photo].label for photo in guessed[0].photos}
        else:
            photos = groups[0].photos if groups[0].kind == "alike" else groups[0].photos[:1]
            labels = dict.fromkeys(photos, Counter(map(truth.get, photos)).most_common(1)[0][0])
        with workplace.acting() as acting:
            acting.teach(secrets.token_hex(4), labels, may_be_new=True)
        actions += 1
    workplace.close()
    return fmean(workplace.taught.labels.get(photo) == label for photo, label in truth.items()), actions


def effort(root: Path, data: Path) -> None:
    every = sorted(file for file in data.rglob("*") if file.is_file())
    for title, in_order in ("The page's order and groups", True), ("A random order", False):
        draws = (
            [every[at] for at in np.random.default_rng(draw).permutation(len(every))[:PHOTOS]] for draw in range(DRAWS)
        )
        results = [labelled_right(root / f"{in_order}-{draw}", files, in_order) for draw, files in enumerate(draws)]
        shares, actions = [100 * share for share, _ in results], max(count for _, count in results)
        print(
            f"{title}: {fmean(shares):.1f} ± {stdev(shares):.1f} % right, with at most {actions} actions.", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="photos in class folders. Without them, it measures speed")
    parser.add_argument("--cache", type=Path, help="a file that keeps SigLIP's features for the next run")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, cache_embeddings(asked.cache):
        effort(Path(scratch), asked.data) if asked.data else speed(Path(scratch))
