"""Keeps the popularity fallback on the host of a path's current page. Rules may still cross hosts."""

from collections.abc import Callable

import numpy as np

from nextpage.arrays import Bools, Hashes
from nextpage.ranking.ranked_pages import RankedPages
from nextpage.sessions.paths import Paths


def rank_with_host_fallback(
    rank_pages: Callable[[Paths, Bools | None], RankedPages],
    paths: Paths,
    allowed_mask: Bools | None,
    path_hosts: Hashes,
    page_hosts: Hashes,
) -> RankedPages:
    """Rank `paths`, and replace each popular page of another host by a page of the path's own.

    `path_hosts` is [paths] and `page_hosts` is indexed by page id. A replacement's probability is capped at that
    of the prediction whose rank it takes, so the probabilities still decrease and sum to at most 1.
    """
    predictions, lengths, antecedents = ranked = rank_pages(paths, allowed_mask)
    if np.count_nonzero(predictions["kind"]) == predictions.size:  # Every prediction is from a rule.
        return ranked
    ranks = np.arange(predictions.shape[1])
    filled_mask = ranks < lengths[:, None]
    is_other_host = page_hosts.take(predictions["page"]) != path_hosts[:, None]
    foreign_mask = filled_mask & is_other_host & (predictions["kind"] == 0)
    affected_rows = np.flatnonzero(foreign_mask.any(axis=1))
    for host in np.unique(path_hosts[affected_rows]):
        rows = affected_rows[path_hosts[affected_rows] == host]
        host_mask = page_hosts == host
        local = rank_pages(paths.take(rows), host_mask if allowed_mask is None else host_mask & allowed_mask)
        for field in ("start", "end"):
            local.predictions[field] += len(antecedents)
        antecedents = np.concatenate([antecedents, local.antecedents])

        original = predictions[rows]
        is_duplicate = Paths(original["page"][filled_mask[rows]], lengths[rows]).contains_pages(
            np.arange(len(rows))[:, None], local.predictions["page"]
        )
        retain_mask = np.hstack(
            [filled_mask[rows] & ~foreign_mask[rows], (ranks < local.lengths[:, None]) & ~is_duplicate]
        )
        order = np.argsort(~retain_mask, axis=1, kind="stable")[:, : len(ranks)]
        merged = np.take_along_axis(np.hstack([original, local.predictions]), order, axis=1)
        capped_probabilities = np.minimum(merged["probability"], original["probability"])
        merged["probability"] = np.minimum.accumulate(capped_probabilities, axis=1)
        predictions[rows], lengths[rows] = merged, np.minimum(retain_mask.sum(axis=1), lengths[rows])
    return RankedPages(predictions, lengths, antecedents)
