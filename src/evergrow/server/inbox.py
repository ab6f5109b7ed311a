"""The features of the photos that a page is working through, so that it can ask again after each change at no cost.

They are held in memory alone, and only the latest are.
"""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from evergrow.heads.arrays import Rows
from evergrow.model.answers import Question, answered
from evergrow.model.predictor import Predictor
from evergrow.results import Prediction

MOST_FEATURES = 5000


class Inbox:
    def __init__(self) -> None:
        self._features: OrderedDict[str, tuple[str, Rows, bool]] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, model: Predictor, feature: Rows, is_blank: bool) -> str:
        """Give the ticket to ask by."""
        with self._lock:
            self._features[ticket := secrets.token_hex(12)] = model.feature_space, feature, is_blank
            while len(self._features) > MOST_FEATURES:
                self._features.popitem(last=False)
        return ticket

    def again(self, model: Predictor, tickets: Sequence[str], question: Question) -> list[Prediction | None]:
        """Give None for a feature that has been dropped, or that training has made stale."""
        with self._lock:
            kept = {ticket: self._features[ticket] for ticket in tickets if ticket in self._features}
        if not (fresh := {ticket: each[1:] for ticket, each in kept.items() if each[0] == model.feature_space}):
            return [None] * len(tickets)
        features, blank = map(np.array, zip(*fresh.values(), strict=True))
        found = answered(model, features, blank, [None] * len(fresh), question)
        return list(map(dict(zip(fresh, found, strict=True)).get, tickets))
