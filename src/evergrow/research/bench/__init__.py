"""Continual-learning benchmarks: learn a data set task by task, and score the model after each task.

The modules, in the order in which a benchmark uses them:

- `data_sets` downloads and reads CIFAR-100, ImageNet-R and CUB-200.
- `protocols` selects the images that a protocol uses.
- `class_order` and `sequences` divide those images into tasks.
- `plan` resolves the recipe, using the papers' settings from `published`.
- `benchmark` runs a plan for each seed. `runner` performs one run, and `metrics` summarises its accuracies.
- `folder` stores results and the state of unfinished runs, in the formats that `records` defines.
- `sweep` runs a benchmark for each cell of a grid of settings.
"""
