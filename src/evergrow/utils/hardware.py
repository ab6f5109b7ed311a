"""Where a model runs."""

from dataclasses import dataclass

from evergrow.utils.ranks import Ranks


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    precision: str = "float32"
    """The backbone's matrix products run in this type. What is learned is always kept in float32."""
    ranks: Ranks = Ranks()  # noqa: RUF009 - it is frozen
