"""Writes a model for every method and head, and one of the default recipe, in the current format.

One that exists is left as it is: python tests/stored/write.py
"""

import json
import sys
from pathlib import Path

from PIL import Image

from evergrow import Classifier
from evergrow.storage.folder import ModelFolder
from evergrow.storage.manifest import FORMAT

HERE = Path(__file__).parent
SMALL = {
    "convprompt": {"length": 2, "kernel_size": 3, "max_generators": 2},
    "l2p": {"pool_size": 4, "length": 2, "selected": 2},
    "coda": {"components": 2, "length": 1},
    "ranpac": {"bottleneck": 2},
    "ease": {"bottleneck": 2},
    "inflora": {"rank": 2},
    "projected": {"projected_width": 16},
    "aligned": {"covariance_rank": 2},
}


def write(model, folder, backbone):
    """Saves it without this checkout's path."""
    state = model._loaded.state
    record = state.manifest.backbone.model_copy(update={"name": backbone})
    ModelFolder(folder).write(state.restated(recipe=state.manifest.recipe | {"backbone": backbone}, backbone=record))
    (folder / ".lock").unlink(missing_ok=True)
    answers = [{top.label: top.confidence for top in best.top} for best in model.predict(HERE / "photos", top_k=9)]
    (folder / "predictions.json").write_text(json.dumps(answers, indent=1) + "\n")


if __name__ == "__main__":
    sys.path.append(str(HERE.parent))
    from support import FIRST, PAIRS, SECOND, picture, pictures, save_tiny_siglip, save_tiny_vit

    usual = {"image_size": 32, "device": "cpu", "precision": "float32"}
    if not (HERE / "backbone").exists():
        save_tiny_vit(HERE / "backbone")
        (HERE / "photos").mkdir()
        for first, second in (("red", "blue"), ("green", "cyan")):  # mixed, so that no confidence saturates
            Image.fromarray(picture(first) // 2 + picture(second) // 2).save(HERE / f"photos/{first}-{second}.png")
    for method, head in PAIRS:
        if (folder := HERE / f"format-{FORMAT}/{method}-{head}").exists():
            continue
        settings = {"method": method, "head": head, **SMALL.get(method, {}), **SMALL.get(head, {})}
        model = Classifier("classic", backbone=HERE / "backbone", **usual, **settings)
        write(model.learn(pictures(FIRST)).learn(pictures(SECOND)), folder, "backbone")
        if model._loaded.recipe.grows():
            write(model.learn(pictures(["red"], start=6)).remove("yellow"), folder, "backbone")
    if not (HERE / "siglip").exists():
        save_tiny_siglip(HERE / "siglip")
    if not (folder := HERE / f"format-{FORMAT}/default").exists():
        model = Classifier(backbone=HERE / "siglip", **usual).learn(pictures(FIRST)).add("blue")
        write(model.add("sku 7", looks_like="cyan"), folder, "siglip")
