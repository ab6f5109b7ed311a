"""Ways to adapt the frozen backbone, a file for each. `evergrow.recipes.registry` has a line for each."""
