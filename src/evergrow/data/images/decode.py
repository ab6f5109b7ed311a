"""TEMPORARY: forwards to the new module."""

from evergrow.data.images import decoding as _decoding
from evergrow.data.images import inputs as _inputs

ImageInput = _inputs.ImageInput  # TEMPORARY
ImageSource = _inputs.ImageSource  # TEMPORARY
TURNS = _decoding.TRANSPOSE_BY_ORIENTATION  # TEMPORARY
content_of = _decoding.content_of  # TEMPORARY
decode = _decoding.decode  # TEMPORARY
frame_of = _inputs.frame_of  # TEMPORARY
name_of = _inputs.name_of  # TEMPORARY
path_of = _inputs.path_of  # TEMPORARY
place_of = _inputs.location_of  # TEMPORARY
stored_shape = _decoding.stored_shape  # TEMPORARY
thumbnail = _decoding.thumbnail  # TEMPORARY
warn_anew = _decoding.reset_warnings  # TEMPORARY
