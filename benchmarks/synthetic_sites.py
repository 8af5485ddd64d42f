"""Random sites and derived sites, on which `benchmarks.prior` fits the pretrained weights."""

from dataclasses import replace

import numpy as np

from nextpage.arrays import SECOND, Floats, Ints
from nextpage.config.options import Options
from nextpage.ingest.dataframes import build_views_from_columns
from nextpage.ingest.page_views import PageViews
from nextpage.simulation.generator import SimulatedSite, SimulatedViews, simulate_traffic

type Clicks = list[tuple[Ints, Ints, Floats]]
"""For each position in the sessions: visitors, pages and times in seconds."""


def generate_random_site(rng: np.random.Generator) -> PageViews:
    """Simulate a small site as a random Markov chain, from a fixed funnel to a random walk, with concept drift."""
    page_count, session_count = int(10 ** rng.uniform(0.6, 2.3)), int(10 ** rng.uniform(0.7, 3.2))
    link_count, context_lag = rng.integers(1, 6), rng.choice(3, p=[0.6, 0.3, 0.1])
    # [before or after the drift, current page, page at `context_lag`, links]
    link_targets = rng.integers(0, page_count, (2, page_count, page_count if context_lag else 1, link_count))
    concentration = np.full(link_count, 10 ** rng.uniform(-0.8, 0.7))
    link_cdf = rng.dirichlet(concentration, link_targets.shape[:-1]).cumsum(-1)
    jump_probability, back_probability = rng.choice([0, 0, 0.05, 0.3]), rng.choice([0, 0, 0.1, 0.3])
    max_length, exit_probability = rng.choice([2, 3, 4, 6, 20]), rng.choice([0, 0.3])
    drift_mask = np.arange(session_count) > session_count * rng.choice([0.6, 1, 1, 1])
    # The landing pages may shift over time, while 15% of sessions still land on earlier ones.
    landing_offsets = np.arange(session_count) * rng.choice([0, 0, 3, 10, 30]) // session_count
    earlier_mask = rng.random(session_count) < 0.15
    earlier_offsets = (landing_offsets * rng.random(session_count)).astype(int)
    landing_offsets = np.where(earlier_mask, earlier_offsets, landing_offsets)
    landing_pages = landing_offsets + rng.integers(0, rng.choice([1, 3, page_count]), session_count)
    history = [landing_pages % page_count] * 3
    times = rng.exponential(10 ** rng.uniform(-1.2, 2), session_count).cumsum()
    active_mask = np.ones(session_count, bool)
    clicks: Clicks = []
    for _ in range(max_length):
        clicks.append((np.flatnonzero(active_mask), history[-1][active_mask], times[active_mask]))
        state = drift_mask * 1, history[-1], history[-1 - context_lag] * (context_lag > 0)
        links = (link_cdf[state] < rng.random((session_count, 1))).sum(1).clip(max=link_count - 1)
        pages = np.where(
            rng.random(session_count) < back_probability, history[-2], link_targets[(*state, links)]
        )
        jump_mask = rng.random(session_count) < jump_probability
        history.append(np.where(jump_mask, rng.integers(0, page_count, session_count), pages))
        times = times + rng.uniform(1, 59, session_count)
        active_mask = active_mask & (rng.random(session_count) >= exit_probability)
    _add_alternating_visitors(clicks, page_count, rng)
    return _build_views(clicks, [f"/{page}" for page in range(page_count)])


def generate_funnel_site(rng: np.random.Generator) -> PageViews:
    """Simulate a few pages in stages, with large counts and no return to an earlier stage."""
    widths, session_count = rng.choice([1, 1, 2, 3, 5], rng.integers(3, 6)), int(10 ** rng.uniform(2, 2.9))
    offsets, times = (
        np.cumsum([0, *widths]),
        rng.exponential(10 ** rng.uniform(-0.5, 2), session_count).cumsum(),
    )
    first_stages, pages = rng.integers(rng.integers(1, 3), size=session_count), np.zeros(session_count, int)
    exit_probability, click_interval_s = rng.choice([0, 0, 0.3]), 10 ** rng.uniform(-0.7, 1.5)
    active_mask = np.ones(session_count, bool)
    clicks: Clicks = []
    for stage, width in enumerate(widths):
        link_cdf = rng.dirichlet(np.full(width, 2.0), widths.max()).cumsum(-1)
        pages = (link_cdf[pages] < rng.random((session_count, 1))).sum(1).clip(max=width - 1)
        visitors = np.flatnonzero(active_mask & (first_stages <= stage))
        clicks.append(
            (visitors, offsets[stage] + pages[visitors], times[visitors] + stage * click_interval_s)
        )
        active_mask &= rng.random(session_count) >= exit_probability
    page_count = offsets[-1] + 2  # Only the alternating visitors open the last two pages.
    _add_alternating_visitors(clicks, page_count, rng)
    return _build_views(clicks, [f"/{_generate_word(rng)}" for _ in range(page_count)])


def _add_alternating_visitors(clicks: Clicks, page_count: int, rng: np.random.Generator) -> None:
    """Append a few visitors who alternate between two pages, which says nothing about what others will do."""
    _, pages, times = map(np.concatenate, zip(*clicks, strict=True))
    for visitor in range(len(pages), len(pages) + rng.choice([0, 1, 2, 3, 6])):
        pair, start_s = [rng.choice(pages), rng.integers(page_count)], min(rng.choice(times, 2))
        clicks.append((np.full(6, visitor), np.tile(pair, 3), start_s + np.arange(6.0)))


def generate_tree_site(rng: np.random.Generator) -> PageViews:
    """Simulate a site with a URL hierarchy and a long tail. How far its links follow the URLs is random."""
    page_count, session_count = int(10 ** rng.uniform(1.8, 3.5)), int(10 ** rng.uniform(2, 3.2))
    # Preferential attachment gives a few large sections and many small ones.
    parents, names, children = [0], [""], [list[int]()]
    attachment_points, is_numbered = [0], rng.random(page_count) < rng.random()
    for page in range(1, page_count):
        parent = attachment_points[rng.integers(len(attachment_points))] if page > 4 else 0
        segment = f"page-{len(children[parent])}" if is_numbered[parent] else _generate_word(rng)
        children[parent].append(page)
        parents.append(parent)
        children.append([])
        names.append(f"{names[parent]}/{segment}")
        attachment_points += [parent] * (parent > 0) + [page] * (names[page].count("/") < 5)
    popularity = rng.pareto(1.2, page_count) + 0.1 + np.sqrt(list(map(len, children)))
    popularity[0] += popularity.sum() * rng.uniform(0, 0.2)
    popularity_cdf = popularity.cumsum() / popularity.sum()
    cross_links = popularity_cdf.searchsorted(rng.random((page_count, 3)))
    child_cdfs = [popularity[pages].cumsum() for pages in children]

    def sample_child(page: int) -> int:
        cdf = child_cdfs[page]
        return children[page][cdf.searchsorted(rng.random() * cdf[-1])] if len(cdf) else page

    def sample_next_page(path: list[int], move: str) -> int:
        page, siblings = path[-1], children[parents[path[-1]]]
        match move:
            case "down":
                return sample_child(page if children[page] else parents[page])
            case "up":
                return parents[page]
            case "sibling":
                return sample_child(parents[page])
            case "cousin":
                return sample_child(sample_child(parents[parents[page]]))
            case "next" if page:
                return siblings[(siblings.index(page) + (1 if rng.random() < 0.8 else -1)) % len(siblings)]
            case "back" if len(path) > 1:
                return path[-2]
            case "link":
                return int(cross_links[page, min(rng.geometric(0.6), 3) - 1])
        return int(popularity_cdf.searchsorted(rng.random()))

    moves = {"down": 3, "up": 1, "sibling": 1.5, "cousin": 1, "next": 1, "back": 1.5, "link": 3, "jump": 1}
    move_probabilities = rng.dirichlet(list(moves.values()))
    clicks: Clicks = []
    for visitor, start_s in enumerate(rng.exponential(10 ** rng.uniform(0, 2), session_count).cumsum()):
        path = [int(popularity_cdf.searchsorted(rng.random()))]
        for move in rng.choice(list(moves), rng.geometric(0.25) - 1, p=move_probabilities).tolist():
            path.append(sample_next_page(path, move))
        clicks.append((np.full(len(path), visitor), np.array(path), start_s + 30 * np.arange(len(path))))
    return _build_views(clicks, [name or "/" for name in names])


def _generate_word(rng: np.random.Generator) -> str:
    return bytes(rng.integers(ord("a"), ord("z") + 1, 8).tolist()).decode()


def _build_views(clicks: Clicks, names: list[str]) -> PageViews:
    visitors, pages, times = map(np.concatenate, zip(*clicks, strict=True))
    timestamps = ((1.7e9 + times) * SECOND).astype(np.int64).astype("datetime64[us]")
    return build_views_from_columns(visitors, np.array(names, object).take(pages), timestamps, Options())


def simulate_news_site(view_count: int, seed: int, page_count: int, rate: float) -> PageViews:
    """Return the traffic of `nextpage simulate`."""
    views = SimulatedViews.concat(list(simulate_traffic(view_count, seed, page_count, rate=rate)))
    names = np.array(list(map(SimulatedSite(page_count).get_path, range(page_count))), object)
    timestamps = views.time.astype("datetime64[us]")
    return build_views_from_columns(views.visitor, names.take(views.page), timestamps, Options())


def derive_low_traffic_site(views: PageViews) -> PageViews:
    """Keep 1 visitor in 16, with time stretched 21 times."""
    subset = views.take(np.flatnonzero(views.visitor % 16 == 0)[:40_000])
    return replace(subset, time=subset.time + (subset.time - subset.time[0]) * 20)


def derive_sparse_site(views: PageViews, rng: np.random.Generator) -> PageViews:
    """Spread the visitors unevenly over copies of the site, so that it has many rare pages, as a large shop does."""
    views = views.take(slice(150_000))
    visitor_indices = np.unique(views.visitor, return_inverse=True)[1]
    copy_count = max(2, 30_000 // len(set(views.page.tolist())))
    copies = (copy_count * rng.random(len(views)) ** 2).astype(int).take(visitor_indices)
    keys = list(zip(copies.tolist(), views.page.tolist(), strict=True))
    name_by_key = {key: f"/{_generate_word(rng)}" for key in dict.fromkeys(keys)}
    return replace(views, page=np.array([name_by_key[key] for key in keys], object))
