"""Recipes say what a model is made of and how it is trained. Reading one loads no weights.

- `recipe`: the `Recipe` class, which combines the settings of all parts and checks that they fit together.
- `settings`: the settings that every recipe has.
- `components`: the registries in which a recipe looks up its method, guidance and head.
- `core_methods`: the methods `none` and `norms`, which can predict without PyTorch.
- `packaged/`: the recipes that come with evergrow, as TOML files.
"""
