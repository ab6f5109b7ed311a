"""How a model is stored. docs/reference/model-format.md describes the files.

Start with `repository`, which is how the rest of evergrow reads, saves and undoes a model. It is built on these:

- `schema`: the content of the two kinds of JSON file, the manifest and the log.
- `example_chunks`: the files that contain the table of examples.
- `model_state`: the content of all those files in memory, as one immutable value.
- `folder_reader` and `model_folder`: reading that value from a folder, and committing a new one atomically.
- `migrations`: reading the files of earlier formats.
- `snapshot`: the zip file in which a model is shared, without its examples and history.
- `change_descriptions`: the sentences that `evergrow history` prints.

`checkpoints` stands apart. It saves unfinished work, which is not part of any model.
"""
