"""On MPS, PyTorch crashes if two threads use the device at once. This test applies the same rule to the CPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from evergrow.research.backbones.vit import ViT
from evergrow.research.training import hardware
from support import FIRST, SECOND, picture, pictures


def test_threads_take_turns_and_predictions_continue_during_training(tiny, monkeypatch):
    monkeypatch.setattr(hardware, "SINGLE_THREADED_DEVICES", {"cpu"})
    model = tiny("l2p").learn(pictures(FIRST))
    embed_patches = ViT._patches
    threads_inside = []
    thread_counts = []
    passes = []

    def watched_embed_patches(*args):
        threads_inside.append(threading.current_thread())
        time.sleep(0.005)  # long enough for another thread to enter, if it can
        thread_counts.append(len(threads_inside))
        passes.append("predict" if threading.current_thread() is threading.main_thread() else "train")
        threads_inside.pop()
        return embed_patches(*args)

    monkeypatch.setattr(ViT, "_patches", watched_embed_patches)
    with ThreadPoolExecutor(2) as pool:
        learning = pool.submit(model.learn, pictures(SECOND), epochs=5)
        while not learning.done():
            model.predict(picture("red"))
            time.sleep(0.001)
        learning.result()

    assert max(thread_counts) == 1
    training_passes = [index for index, kind in enumerate(passes) if kind == "train"]
    assert "predict" in passes[training_passes[0] : training_passes[-1]]
