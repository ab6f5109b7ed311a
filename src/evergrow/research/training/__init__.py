"""The one training loop, the passes over images, and the hardware that they run on."""
