"""TEMPORARY: forwards to the new module."""

from evergrow.storage import schema as _schema

BackboneRecord = _schema.BackboneRecord  # TEMPORARY
Change = _schema.Change  # TEMPORARY
ChunkRecord = _schema.ChunkRecord  # TEMPORARY
ClassRow = _schema.ClassRow  # TEMPORARY
KeptState = _schema.UndoEntry  # TEMPORARY
Log = _schema.Log  # TEMPORARY
Preprocessing = _schema.Preprocessing  # TEMPORARY
Record = _schema.Record  # TEMPORARY
Sha256 = _schema.Sha256  # TEMPORARY
Value = _schema.SettingValue  # TEMPORARY
damaged = _schema.damage_error  # TEMPORARY
digest = _schema.digest  # TEMPORARY
name_hash = _schema.name_hash  # TEMPORARY
weights_digest = _schema.weights_digest  # TEMPORARY
