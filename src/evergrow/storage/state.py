"""TEMPORARY: forwards to the new module."""

from evergrow.storage import model_state as _model_state

LoggedTask = _model_state.LoggedTask  # TEMPORARY
State = _model_state.State  # TEMPORARY
Summary = _model_state.Summary  # TEMPORARY
