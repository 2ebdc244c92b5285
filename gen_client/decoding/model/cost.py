"""How many columns of drafts are worth feeding, by the device, the type and the rows, and never by a clock."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch

from gen_client.decoding.model.call import Model


class PassCost(NamedTuple):
    """In passes of one token. The figures are rough, and need only be right within a factor of two."""

    each_token: float
    several: float = 0
    """What a pass of more than one token costs besides, since it multiplies matrices and not a matrix and a vector."""

    def of(self, tokens: int) -> float:
        return 1 + self.each_token * (tokens - 1) + self.several * (tokens > 1)


def pass_cost(model: Model) -> PassCost:
    """Reading the weights dominates a pass until there are enough tokens to keep the processor busy."""
    if model.device.type != "cpu":
        return PassCost(0.005)
    has_fast_products = model.dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
    return PassCost(0.04) if has_fast_products else PassCost(0.1, several=0.7)


class Throughput:
    """The tokens that a call has got for the cost of its passes. A column pays if it would raise that ratio."""

    def __init__(self, cost: PassCost) -> None:
        self.cost = cost
        self._tokens = self._spent = 0.0

    def count(self, fed: int, taken: int) -> None:
        # Older passes fade, since an output has stretches that draft well and stretches that do not.
        self._tokens, self._spent = 0.8 * self._tokens + taken, 0.8 * self._spent + self.cost.of(fed)

    def _rate(self, rows: int) -> float:
        """At least that of passes with no drafts."""
        return max(self._tokens / (self._spent or 1), rows / self.cost.of(rows))

    def least_chance(self, rows: int) -> float:
        """The mean chance over the rows below which a column does not pay."""
        return self.cost.each_token * self._rate(rows)

    def columns(self, chances: Sequence[Sequence[float]]) -> int:
        """For each row of the pass, the chance that each of its tokens in turn is of use."""
        rate, expected = self._rate(len(chances)), 0.0
        gains = [0.0]
        for count, column in enumerate(zip_longest(*chances, fillvalue=0.0), 1):
            expected += sum(column)
            gains.append(expected - rate * self.cost.of(count * len(chances)))
        return max(range(1, len(gains)), key=gains.__getitem__, default=0)
