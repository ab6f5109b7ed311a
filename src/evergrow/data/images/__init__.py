"""From a file or an array to batches of pixels."""
