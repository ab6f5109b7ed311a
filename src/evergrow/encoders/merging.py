"""Token merging (Bolya et al., 2023) as ONNX nodes. `evergrow.research.backbones.merging` has the same in PyTorch.

Every other token is a source, and looks for the most alike of the rest. The sources that cost least to merge are
averaged into theirs. Unlike in the paper, the cost grows with how much the two tokens matter.
"""

import numpy as np

from evergrow.encoders.graph import Value
from evergrow.encoders.onnx_format import TYPES


def merged_counts(tokens: int, depth: int, share: float) -> list[int]:
    """Give how many tokens each block merges. Merging early is no better than a smaller picture."""
    counts = []
    for index in range(depth):
        counts.append(int(share * tokens) if index >= 5 * depth // 12 else 0)
        tokens -= counts[-1]
    return counts


def merged(tokens: Value, sizes: Value, keys: Value, importance: Value, length: int, count: int) -> tuple[Value, Value]:
    """Give `count` fewer of the `length` tokens, in their order, and how many patches each stands for.

    `tokens` and `keys` are (batch, length, width), `sizes` and `importance` (batch, length).
    """
    keys = keys.op("LpNormalization")
    costs = (1 - keys[:, ::2] @ keys[:, 1::2].transpose(0, 2, 1)) * (
        importance[:, ::2, None] + importance[:, None, 1::2]
    )
    sources = costs.min(2).least(count)
    targets = _taken(costs.op("ArgMin", axis=2, keepdims=0), sources).op("Mul", np.array(2)).op("Add", np.array(1))
    sources = sources.op("Mul", np.array(2))
    is_source = _matches(tokens.graph.constant(np.arange(length)[None]), sources).sum(2)
    kept = (length * is_source + np.arange(length)).least(length - count)
    own, arriving = _taken(sizes, kept)[:, :, None], _matches(kept, targets) * _taken(sizes, sources)[:, None]
    total = own + arriving.sum(2, keepdims=True)
    return own / total * _taken(tokens, kept) + arriving / total @ _taken(tokens, sources), total[:, :, 0]


def _taken(values: Value, indices: Value) -> Value:
    return values.op("GatherND", indices[:, :, None], batch_dims=1)


def _matches(first: Value, second: Value) -> Value:
    return first[:, :, None].op("Equal", second[:, None]).op("Cast", to=TYPES["float32"])
