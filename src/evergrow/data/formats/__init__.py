"""Reading labels from annotation files, as labelling tools and spreadsheets write them.

Each format has a small reader: `coco`, `cvat`, `fiftyone`, `label_studio`, `lists`, `tables`, `voc` and `yolo`.
A reader takes a `document.Document` and returns a list of `annotations.Annotation`. To support another format, write
such a reader and add it to `layouts.LAYOUTS`.

The other modules are shared by all formats, and are used in this order:

1. `discovery` finds the annotation files in a folder.
2. `ambiguity` decides whether those files or the folder names hold the labels.
3. `annotation_set` combines the annotations into labelled images.
4. `photo_lookup` finds the photo that each annotation refers to.
"""
