"""TEMPORARY: forwards to the new module."""

from evergrow.data.images import boxes as _boxes

Box = _boxes.Box  # TEMPORARY
MARGIN = _boxes.MARGIN  # TEMPORARY
Part = _boxes.Region  # TEMPORARY
WHOLE = _boxes.WHOLE  # TEMPORARY
parts_of = _boxes.regions_of  # TEMPORARY
