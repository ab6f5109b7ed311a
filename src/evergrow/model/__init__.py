"""A model, and everything that can be done with one.

Start with these modules:

- `model`: the immutable state, which is a table of classes, a table of examples and a head.
- `loaded`: a model together with its backbone. `opening` chooses which kind of model a recipe makes.
- `learning` and `task`: how photos are learned. `edits` and `forgetting` hold the other changes.
- `draft`: the working state of one change, which ends in a new model.
- `prediction`, `evaluation` and `audit`: the questions that a model answers.
"""
