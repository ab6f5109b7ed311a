"""Heads that classify an embedding from running statistics of the taught photos, in NumPy.

`base` defines what a head must provide. Each head is in the module of its name: `language` (the
default), `ridge`, `prototype` and `projected`. `means` and `scatter` keep the running statistics that they share.

To learn how the default head scores a photo, start in `language`. It combines the stages in `photo_prior`, `lda`,
`name_prior`, `novelty`, `zero_shot` and `subclusters`. After each change to a model, `calibration` adjusts the head
with the help of `leave_one_out` and `occasions`. All tuned constants of those stages are in `config`.
"""
