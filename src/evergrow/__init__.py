"""An image classifier that keeps learning new classes, without the old images."""
