"""Class names and visual attributes as text.

- `similarity` measures how similar a new task is to earlier ones, which sets ConvPrompt's number of generators.
- `attributes` reads and writes the files of attributes that tasks can be compared by.
- `descriptions` asks a language model to write such a file. The model is an `endpoint` or a `local_model`.
- `encoders` turns text into embeddings, for task similarity and for LGCL.
- `loading` has the loading code that text encoders and local language models share.

LGCL's losses are in `evergrow.research.methods.lgcl`.
"""
