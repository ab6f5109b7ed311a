"""The lists such as train.txt and val.txt, in which Pascal VOC and YOLO say which photos belong to each split."""

from collections.abc import Sequence
from pathlib import Path

from evergrow.data.formats.annotations import Annotation
from evergrow.data.formats.document import Context, Document
from evergrow.data.formats.layouts import AnnotationFile
from evergrow.data.sources.class_folders import SPLIT_BY_WORD


def with_listed_splits(
    annotation_files: Sequence[AnnotationFile], other_files: Sequence[Path], context: Context
) -> list[AnnotationFile]:
    """Give each annotation the split that one of `other_files` lists its photo in.

    A data set may have several sets of lists. A photo that is in any list for training counts as training data.
    """
    lists = [file for file in other_files if file.suffix.lower() == ".txt" and file.stem.lower() in SPLIT_BY_WORD]
    if all(SPLIT_BY_WORD[file.stem.lower()] == "train" for file in lists):
        return list(annotation_files)
    split_by_photo: dict[Path, str] = {}
    for file in lists:
        for _, text in Document(file, context).lines:
            for photo in context.photos.matching(text):
                if split_by_photo.get(photo) != "train":
                    split_by_photo[photo] = SPLIT_BY_WORD[file.stem.lower()]
    if not split_by_photo:
        return list(annotation_files)

    def with_split(file: AnnotationFile, annotation: Annotation) -> Annotation:
        photos = context.photos.matching(f"{file.path.parent}/{annotation.photo}")
        listed_split = split_by_photo.get(photos[0]) if photos else None
        return annotation._replace(split=annotation.split or listed_split)

    return [
        file._replace(
            annotations=[with_split(file, annotation) for annotation in file.annotations],
            companions={*file.companions, *lists},
        )
        for file in annotation_files
    ]
