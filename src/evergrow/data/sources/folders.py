"""TEMPORARY: forwards to the new module."""

from evergrow.data.sources import trees as _trees

images_under = _trees.images_under  # TEMPORARY
is_hidden = _trees.is_hidden  # TEMPORARY
visible = _trees.visible_entries  # TEMPORARY
walk = _trees.walk  # TEMPORARY
