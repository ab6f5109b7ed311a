"""The backbones in PyTorch, for training, for GPUs, and for the models of timm that are not plain ViTs.

`base` has the interface, and `build` chooses among `vit`, `siglip` and `timm_model`. The first two share the blocks in
`transformer`, which run on `kernels` or `x86_kernels`.
"""
