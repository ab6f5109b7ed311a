"""TEMPORARY: forwards to the new module."""

from evergrow.storage import folder_reader as _folder_reader
from evergrow.storage import model_folder as _model_folder

MANIFEST = _folder_reader.MANIFEST  # TEMPORARY
ConflictError = _folder_reader.ConflictError  # TEMPORARY
ModelFolder = _model_folder.ModelFolder  # TEMPORARY
