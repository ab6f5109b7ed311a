"""Reading labels from annotation files, as labelling tools and spreadsheets write them.

Each format has a small reader: `coco`, `cvat`, `fiftyone`, `label_studio`, `labelme`, `lists`, `tables`, `voc` and
`yolo`. A reader takes a `document.Document` and returns a list of `annotations.Annotation`. To support another format,
write such a reader and add it to `layouts.LAYOUTS`.

Nothing that could change the meaning of a label is ignored. A reader declares the fields that it uses and those that it
knows to be harmless, and passes all fields to `Document.note_unread`. Any other field is then named to the user, or
refused if it may move a box. `other_tools` names the layouts that are recognised but not read.

The other modules are shared by all formats, and are used in this order:

1. `discovery` finds the annotation files in a folder.
2. `ambiguity` decides whether those files or the folder names hold the labels.
3. `screening` decides which annotations count.
4. `annotation_set` combines those into labelled images.
5. `photo_lookup` finds the photo that each annotation refers to.
"""
