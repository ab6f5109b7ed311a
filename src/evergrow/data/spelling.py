"""TEMPORARY: forwards to the new module."""

from evergrow.data import class_names as _class_names

FULL_WIDTH = _class_names.FULL_WIDTH  # TEMPORARY
INVISIBLE = _class_names.INVISIBLE  # TEMPORARY
LOOK_ALIKES = _class_names.LOOK_ALIKES  # TEMPORARY
cleaned = _class_names.clean_name  # TEMPORARY
skeleton = _class_names.look_alike_key  # TEMPORARY
