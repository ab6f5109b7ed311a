"""The predictors that `runtimes.py` times as workers, and that `quantisers.py` scores.

Each one turns files into labels. All use evergrow's decoding, so that only the runtimes differ.
"""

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
from evergrow.encoders.encoder import normalise_pixels
from evergrow.storage.model_folder import ModelFolder
from runtimes import export_path
from workers import Jobs, Setup, serve

Predictor = Callable[[Sequence[Path]], Sequence[str | None]]

SINGLE_PHOTOS = 5
"""The time for one photo is the median over this number of photos."""


class ModelInputs:
    """A saved model's class names and preprocessing, for the runtimes that have only its network."""

    def __init__(self, folder: str) -> None:
        manifest = ModelFolder(folder).manifest()
        self.class_names = [entry.name for entry in manifest.classes]
        self._preprocessing = manifest.preprocessing

    def pixels(self, files: Sequence[Path | str]) -> np.ndarray:
        view = centred(**self._preprocessing.framing())
        paths = [Path(file) for file in files]
        (batch,) = batches(paths, view, [range(len(paths))], self._preprocessing.image_size)
        return np.ascontiguousarray(normalise_pixels(batch.pixels, self._preprocessing))


def evergrow_folder(setup: Setup) -> Predictor:
    model = Classifier.load(setup.model, device="cpu", precision=setup.precision)
    return lambda files: [prediction.label for prediction in model.predict(files)]


def evergrow_file(setup: Setup) -> Predictor:
    model = Classifier.load(export_path(setup.model, setup.precision))
    return lambda files: [prediction.label for prediction in model.predict(files)]


def onnxruntime(setup: Setup) -> Predictor:
    """Use all graph optimisations. For int8, use the dynamic quantisation that its docs advise for transformers."""
    import_module("evergrow.encoders.session")  # this switches ONNX Runtime's telemetry off before importing it
    from onnxruntime import InferenceSession
    from onnxruntime.quantization import quantize_dynamic

    network = export_path(setup.model, "float32")
    if setup.precision == "int8":
        quantised = export_path(setup.model, "onnxruntime")
        if not quantised.exists():
            needs_7_bits = not torch.cpu._is_vnni_supported()
            quantize_dynamic(network, quantised, ["MatMul"], per_channel=True, reduce_range=needs_7_bits)
        network = quantised
    session = InferenceSession(network, providers=["CPUExecutionProvider"])
    inputs = ModelInputs(setup.model)

    def predict(files: Sequence[Path]) -> list[str]:
        (probabilities,) = session.run(["probabilities"], {"pixels": inputs.pixels(files)})
        return [inputs.class_names[row.argmax()] for row in probabilities]

    return predict


def openvino(setup: Setup) -> Predictor:
    """Use a fixed shape, with the latency hint for one photo, and the throughput hint and a queue for several."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO and NNCF then use their stubs, which send nothing
    import openvino as ov

    core = ov.Core()
    inputs = ModelInputs(setup.model)
    network = core.read_model(export_path(setup.model, "float32"))
    network.reshape(inputs.pixels(setup.calibration[:1]).shape)
    if setup.precision == "int8":
        quantised_file = Path(f"{setup.model}-openvino.xml")
        if not quantised_file.exists():
            import nncf

            samples = [inputs.pixels([file]) for file in setup.calibration]
            quantised = nncf.quantize(
                network, nncf.Dataset(samples), subset_size=len(samples), model_type=nncf.ModelType.TRANSFORMER
            )
            ov.save_model(quantised, quantised_file, compress_to_fp16=False)
        network = core.read_model(quantised_file)

    for_one_photo = core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "LATENCY"})
    for_many_photos = core.compile_model(network, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"})
    class_by_row = {}

    def store_answer(request: ov.InferRequest, row: int) -> None:
        class_by_row[row] = request.get_output_tensor(0).data.argmax()

    queue = ov.AsyncInferQueue(for_many_photos)
    queue.set_callback(store_answer)

    def predict(files: Sequence[Path]) -> list[str]:
        pixels = inputs.pixels(files)
        if len(files) == 1:
            return [inputs.class_names[for_one_photo(pixels)[0].argmax()]]
        for row, image in enumerate(pixels):
            queue.start_async(image[None], row)
        queue.wait_all()
        return [inputs.class_names[class_by_row[row]] for row in range(len(files))]

    return predict


PREDICTORS = {"folder": evergrow_folder, "file": evergrow_file, "onnxruntime": onnxruntime, "openvino": openvino}


def prepare_jobs(setup: Setup) -> Jobs:
    predict = PREDICTORS[setup.contender](setup)
    files = setup.batch_files()
    predict(files)  # to warm up both shapes
    predict(files[:1])

    def time_one_photo() -> float:
        return median(setup.time(partial(predict, [file])) for file in files[:SINGLE_PHOTOS])

    return {"batch": partial(setup.time, partial(predict, files)), "one": time_one_photo}


if __name__ == "__main__":
    serve(prepare_jobs)
