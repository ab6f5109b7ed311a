"""The taught boxes of the server's photos.

To the model, a box is an example like any other, with a hash of its own. So a box also has its own row in the index,
and its label is queued, moved, forgotten and undone just like a photo's. This module only links it to its photo.
"""

from collections import defaultdict

from evergrow.data.images.boxes import Box
from evergrow.server.review.index import Index
from evergrow.view import BoxPlace, ModelView


class Boxes:
    """The boxes that were drawn in the page, together with those that the model's object finder has learned from.

    A box stays here for as long as undo or redo can bring it back, so the model may not have it at the moment.
    """

    def __init__(self, index: Index) -> None:
        self._index = index

    def place_of(self, example: int, model: ModelView) -> BoxPlace | None:
        """Return where a box is, given its hash. For the hash of a whole photo, return None."""
        rows = self._index.execute("SELECT photo, edges FROM boxes WHERE example = ?", example)
        if not rows:
            return model.box_places.get(example)
        photo, edges = rows[0]
        return BoxPlace(photo, Box.parse(edges))

    def of_photo(self, photo: int, model: ModelView) -> dict[int, Box]:
        """Return a photo's boxes by their hashes."""
        rows = self._index.execute("SELECT example, edges FROM boxes WHERE photo = ?", photo)
        return {**model.boxes_by_photo.get(photo, {}), **{example: Box.parse(edges) for example, edges in rows}}

    def by_photo(self, model: ModelView) -> dict[int, set[int]]:
        """Return the hashes of the boxes of every photo that has any."""
        examples = defaultdict(set, {photo: set(boxes) for photo, boxes in model.boxes_by_photo.items()})
        for photo, example in self._index.execute("SELECT photo, example FROM boxes"):
            examples[photo].add(example)
        return dict(examples)

    def add(self, example: int, place: BoxPlace) -> None:
        """Record a box, in a transaction. Both the box and its photo must have a row in the index."""
        self._index.execute("INSERT OR IGNORE INTO boxes VALUES (?, ?, ?)", example, place.photo, str(place.box))
