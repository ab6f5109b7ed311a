"""Sources of labelled images, decoding and transforms. Nothing here knows about a model."""
