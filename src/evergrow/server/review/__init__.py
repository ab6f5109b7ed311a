"""The photos that a server has been given, and their way from the inbox into the model.

Each fact about a photo is kept in one place:

| Fact | Kept in |
|---|---|
| its label | the model |
| a label that the model has yet to learn | the queue of pending labels, in `labels.py` |
| whether it is in the inbox, its name and its thumbnail | the index, in `index.py` |
| its embedding, until the model has an example of it | the cache, in `embeddings.py` |
| where its boxes are | the index, in `boxes.py`. Each box has a label of its own |
| its guess | memory, in `guessing.py` |
| its picture | a file, in `pictures.py`. The file's folder is derived from the facts above, in `filing.py` |

`store.py` puts these together. `queue.py` has the `ReviewQueue` that the routes use, and its background work.
"""
