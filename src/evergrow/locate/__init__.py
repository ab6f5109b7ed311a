"""Locators propose the regions of a photo, which the classifier then names.

Both locators work on the patch embeddings of a second backbone, and neither takes gradient steps.

- `objects` learns from boxes to find objects of any class.
- `anomalies` learns from normal photos to find what is unusual.
- `locators` holds the two together, as one immutable part of a model.
- `patches` runs their backbone, and `search` runs them on photos.
- `overlap` has the arithmetic on boxes, and `drawing` paints the results.
"""
