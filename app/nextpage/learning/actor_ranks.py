"""Charges each new click to the quotas of its visitor and of its address."""

from dataclasses import replace

import numpy as np

from nextpage.arrays import Hashes
from nextpage.ingest.page_views import PageViews
from nextpage.mining.actor_quota import ActorQuota
from nextpage.ranking.blend.click_reservoir import mix_hash
from nextpage.sessions.extension import Extension
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.session_batch import SessionBatch


def rank_new_clicks(
    quota: ActorQuota, extension: Extension, views: PageViews, keys: Hashes, period_us: int
) -> tuple[ActorQuota, Extension]:
    """Return the charged quota, and `extension` with the ranks of the clicks that are new in `views`.

    A quota is renewed each time that the model's age passes a multiple of `period_us`.
    """
    sessions = extension.sessions
    rows = sessions.click_indices[extension.batch_indices.take(sessions.click_indices) >= 0]
    if views.address.any():  # An address spans sessions, so its clicks are ranked in order of time.
        rows = rows.take(np.argsort(extension.batch_indices.take(rows)))
    columns = {}
    # (rank column, its page column, a constant that separates their hashes)
    for name, pages, domain in (
        ("view_rank", sessions.views.page, 0),
        ("referrer_rank", sessions.views.referrer_page, 1),
    ):
        charged_rows = rows[pages.take(rows) != UNKNOWN_PAGE]
        if not len(charged_rows):
            continue
        periods = sessions.views.age.take(charged_rows) // period_us
        page_hashes = mix_hash(keys.take(pages.take(charged_rows)) + (2 * periods + domain).view(np.uint64))
        batch_indices = extension.batch_indices.take(charged_rows)
        addresses = views.address.take(batch_indices)
        address_indices = np.flatnonzero(addresses)
        quota, ranks = quota.add_views(
            np.append(
                page_hashes + views.visitor.take(batch_indices),
                page_hashes.take(address_indices)
                + mix_hash(addresses.take(address_indices).astype(np.uint64)),
            )
        )
        ranks, address_ranks = np.split(ranks, [len(charged_rows)])
        ranks[address_indices] = np.maximum(ranks.take(address_indices), address_ranks)
        columns[name] = getattr(sessions.views, name).copy()
        columns[name][charged_rows] = ranks
    return quota, replace(
        extension, sessions=SessionBatch(sessions.headers, replace(sessions.views, **columns))
    )
