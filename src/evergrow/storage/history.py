"""TEMPORARY: forwards to the new module."""

from evergrow.storage import change_descriptions as _change_descriptions

history = _change_descriptions.describe_history  # TEMPORARY
