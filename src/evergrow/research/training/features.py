"""TEMPORARY: forwards to the new module."""

import sys

from evergrow.research.training import embeddings as _new

FeatureExtractor = _new.EmbeddingExtractor  # TEMPORARY
sys.modules[__name__] = _new  # so that a test which patches this module patches the new one
