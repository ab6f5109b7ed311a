"""The continual-learning methods that adapt a frozen backbone, with one module per paper.

- Prompt methods: `convprompt`, `l2p`, `dualprompt` and `coda`. Their shared code is in `prompting`.
- Adapter methods: `ranpac` and `ease`, which share `adapters`, and the low-rank method `inflora`.
- `lgcl` has the two language-guidance losses, which can be added to any method that trains.

`base` defines the interface, and `evergrow.recipes.components` maps each method's name to its class.
"""
