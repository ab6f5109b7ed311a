"""Ways to turn a feature into a class by statistics of the photos' features, in NumPy."""
