"""TEMPORARY: forwards to the new module."""

from evergrow.data.sources import class_folders as _class_folders

split_of = _class_folders.split_of  # TEMPORARY
