"""The heads that are PyTorch modules: `linear`, `aligned` (SLCA) and `subspaces` (EASE).

`base` defines their interface. The heads that need no PyTorch are in `evergrow.heads`.
"""
