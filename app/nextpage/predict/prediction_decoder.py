"""Converts a strategy's arrays of page ids to `Prediction` objects."""

import numpy as np

from nextpage.arrays import Bools, Texts
from nextpage.predict.query import Prediction, RuleExplanation
from nextpage.ranking.ranked_pages import RULE_KINDS, RankedPages

_PREDICTION_FIELDS = ("probability", "kind", "start", "end", "count", "confidence")


class PredictionDecoder:
    """`names` is indexed by page id. Pages outside `visible_mask` are removed from antecedents."""

    def __init__(self, names: Texts, visible_mask: Bools | None) -> None:
        self._names, self._has_invisible_pages = names, visible_mask is not None
        self.visible_names = names if visible_mask is None else np.where(visible_mask, names, np.array(None))
        """`names`, with None for each page outside `visible_mask`."""

    def decode_predictions(self, ranked: RankedPages) -> list[list[Prediction]]:
        """Return one list per path."""
        records, lengths, antecedents = ranked
        if not len(self._names):
            return [[] for _ in lengths]
        antecedent_names = self.visible_names.take(antecedents).tolist()
        flat_records, k = records.ravel(), records.shape[1]
        columns = (
            self._names.take(flat_records["page"]).tolist(),
            *[flat_records[field].tolist() for field in _PREDICTION_FIELDS],
        )
        predictions = [
            Prediction(
                page,
                probability,
                "rule",
                RuleExplanation(antecedent_names[start:end], count, confidence, RULE_KINDS[kind]),
            )
            if kind > 0
            else Prediction(page, probability, "url" if kind else "popularity", None)
            for page, probability, kind, start, end, count, confidence in zip(*columns, strict=True)
        ]
        if self._has_invisible_pages and None in antecedent_names:
            for prediction in predictions:
                if (rule := prediction.rule) and None in rule.antecedent:
                    rule.antecedent = list(filter(None, rule.antecedent))
        return [
            predictions[offset : offset + length]
            for offset, length in zip(range(0, records.size, k), lengths.tolist(), strict=True)
        ]
