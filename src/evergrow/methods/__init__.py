"""Ways to adapt the frozen backbone, a file for each. `evergrow.recipes.parts` has a line for each."""
