"""Reading images and their labels. Nothing in this package knows about models.

- `sources` opens what the user gave, such as a folder, an archive or a data set. Start at `sources.opening`.
- `formats` reads annotation files, such as COCO's JSON or a CSV table.
- `images` decodes images into batches of pixels.
- `video` supplies frames from videos, streams and cameras, and new photos from a watched folder.

Every labelled source becomes a `labelled.LabelledImages`.
"""
