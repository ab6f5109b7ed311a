"""What `runtimes.py` times, and `quantisers.py` scores. Each turns files into labels, and all decode them alike."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

import numpy as np
import torch

from evergrow import Classifier
from evergrow.data.images.batches import batches
from evergrow.data.images.transforms import centred
from evergrow.encoders.encoder import normalised_pixels
from evergrow.storage.folder import ModelFolder
from jobs import Jobs, Setup, serve

Predict = Callable[[Sequence[Path]], Sequence[str | None]]


def pixels_of(setup: Setup) -> Callable[[Sequence[Path]], np.ndarray]:
    steps = ModelFolder(setup.model).manifest().preprocessing

    def pixels(files: Sequence[Path]) -> np.ndarray:
        (batch,) = batches(files, centred(**steps.framing()), [range(len(files))], steps.image_size)
        return np.ascontiguousarray(normalised_pixels(batch.pixels, steps))

    return pixels


def names_of(setup: Setup) -> list[str]:
    return [entry.name for entry in ModelFolder(setup.model).manifest().classes]


def folder(setup: Setup) -> Predict:
    model = Classifier.load(setup.model, device="cpu", precision=setup.precision)
    return lambda files: [answer.label for answer in model.predict(files)]


plain = folder


def file(setup: Setup) -> Predict:
    model = Classifier.load(f"{setup.model}-{setup.precision}.onnx")
    return lambda files: [answer.label for answer in model.predict(files)]


def onnxruntime(setup: Setup) -> Predict:
    """It has all graph optimisations. Its docs advise dynamic int8 for transformers, in 7 bits without VNNI."""
    import_module("evergrow.encoders.session")  # it switches the telemetry off first
    from onnxruntime import InferenceSession
    from onnxruntime.quantization import quantize_dynamic

    source, pixels = Path(f"{setup.model}-float32.onnx"), pixels_of(setup)
    if setup.precision == "int8":
        whole, source = source, Path(f"{setup.model}-onnxruntime.onnx")
        if not source.exists():
            narrow = not torch.cpu._is_vnni_supported()
            quantize_dynamic(whole, source, ["MatMul"], per_channel=True, reduce_range=narrow)
    session, names = InferenceSession(source, providers=["CPUExecutionProvider"]), names_of(setup)
    return lambda files: [names[row.argmax()] for row in session.run(["probabilities"], {"pixels": pixels(files)})[0]]


def openvino(setup: Setup) -> Predict:
    """It has a fixed shape, the latency hint for one photo, and the throughput hint with a queue for many."""
    sys.modules["openvino_telemetry"] = None  # both packages then take their stubs, and send nothing
    import openvino as ov

    core, pixels, names = ov.Core(), pixels_of(setup), names_of(setup)
    model = core.read_model(f"{setup.model}-float32.onnx")
    model.reshape(pixels([Path(setup.calibration[0])]).shape)
    if setup.precision == "int8":
        if not (kept := Path(f"{setup.model}-openvino.xml")).exists():
            import nncf

            samples, kind = [pixels([Path(each)]) for each in setup.calibration], nncf.ModelType.TRANSFORMER
            quantised = nncf.quantize(model, nncf.Dataset(samples), subset_size=len(samples), model_type=kind)
            ov.save_model(quantised, kept, compress_to_fp16=False)
        model = core.read_model(kept)
    hints = {"float32": {"INFERENCE_PRECISION_HINT": "f32"}, "bfloat16": {"INFERENCE_PRECISION_HINT": "bf16"}}
    one, many = (
        core.compile_model(model, "CPU", {"PERFORMANCE_HINT": aim, **hints.get(setup.precision, {})})
        for aim in ("LATENCY", "THROUGHPUT")
    )
    queue, labels = ov.AsyncInferQueue(many), {}
    queue.set_callback(lambda request, row: labels.update({row: request.get_output_tensor(0).data.argmax()}))

    def predict(files: Sequence[Path]) -> list[str]:
        if len(files) == 1:
            return [names[one(pixels(files))[0].argmax()]]
        for row, image in enumerate(pixels(files)):
            queue.start_async(image[None], row)
        queue.wait_all()
        return [names[labels[row]] for row in range(len(files))]

    return predict


def start(setup: Setup) -> Jobs:
    predict, files = globals()[setup.contender](setup), setup.files()
    for warming in files, files[:1]:
        predict(warming)
    return {
        "batch": partial(setup.timed, partial(predict, files)),
        "one": lambda: median(setup.timed(partial(predict, [each])) for each in files[:5]),
    }


if __name__ == "__main__":
    serve(start)
