"""On MPS, PyTorch crashes when two threads work at once. Here the CPU is held to the same rule."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from evergrow.research.backbones.vit import ViT
from evergrow.research.training import hardware
from support import FIRST, SECOND, picture, pictures


def test_threads_take_turns_and_predictions_go_on_during_training(tiny, monkeypatch):
    monkeypatch.setattr(hardware, "ONE_THREAD_AT_A_TIME", {"cpu"})
    model, inside, passes, real = tiny("l2p").learn(pictures(FIRST)), [], [], ViT._patches

    def watched(*given):
        inside.append(threading.current_thread())
        time.sleep(0.005)
        passes.append((len(inside), inside[-1] is threading.main_thread()))
        inside.pop()
        return real(*given)

    monkeypatch.setattr(ViT, "_patches", watched)
    with ThreadPoolExecutor(2) as pool:
        learning = pool.submit(model.learn, pictures(SECOND), epochs=5)
        while not learning.done():
            model.predict(picture("red"))
            time.sleep(0.001)
        learning.result()
    threads, is_prediction = zip(*passes, strict=True)
    first, last = is_prediction.index(False), len(passes) - is_prediction[::-1].index(False)
    assert (max(threads), any(is_prediction[first:last])) == (1, True)
