"""Pretrained backbones, and the encoders that turn pixels and class names into embeddings without PyTorch.

The contract, which is all that most of evergrow needs:

- `embeddings`: the named outputs of an encoder.
- `encoder`: an `Encoder`, which is the same for ONNX Runtime, PyTorch and an opened export.
- `backbone`: a `LoadedBackbone`, which chooses the runtime and makes encoders. `hardware` chooses the device.
- `passes`: resumable passes of an encoder over a data set.
- `names`: class names as words, and as text embeddings.

Reading a checkpoint:

- `pretrained`: the entry point, `load_pretrained`.
- `checkpoint_files`: finding the files, and reading tensors from them.
- `checkpoint_formats`: how transformers and timm name and arrange those tensors.
- `weights`: the one form that all formats are read into.

Running it in ONNX Runtime:

- `graph` builds ONNX graphs from NumPy code, and `onnx_format` writes them.
- `blocks`, `image_tower` and `text_tower` build the graphs of a transformer.
- `tokenizer` loads the text tower's tokenizer.
- `int8` quantises a graph, with the layers of `int8_layers`.
- `session` runs a graph or an ONNX file.
- `cache` keeps what is slow to compute from a checkpoint on disk, such as its quantised graph.
"""
