import numpy as np
import pytest

from nextpage.config.options import Options
from nextpage.predict.query import Prediction
from nextpage.web.public.prefetch_planner import PrefetchPlanner
from nextpage.web.public.prefetch_policy import PrefetchPolicy
from nextpage.web.public.speculation_rules import build_speculation_rules
from nextpage.web.public.waste_budget import WasteBudget

SITE = "https://example.com"


def build_rule(page, probability=0.9, prefetch="*", exit_probability=0, **options):
    """Return the rule's (pathname, search, eagerness), or None if `page` gets no rule."""
    planner = PrefetchPlanner(PrefetchPolicy(Options(site=SITE, prefetch=prefetch, **options)), 1)
    plan = planner.build_plan([Prediction(page, probability, "rule", None)], exit_probability, SITE)
    rules = build_speculation_rules(plan, SITE)
    for rule in rules["prefetch"]:
        [pattern] = rule["where"]["and"][0]["href_matches"]
        return pattern["pathname"], pattern["search"], rule["eagerness"]
    return None


def test_eagerness_depends_on_probability():
    assert [build_rule("/b", probability) for probability in (0.25, 0.15, 0.01)] == [
        ("/b", "", "immediate"),
        ("/b", "", "moderate"),
        None,
    ]


@pytest.mark.parametrize("page", ["/wyloguj", "/uitloggen", "/sepete-ekle/3", "/valuta/sek", "/x/7/9"])
@pytest.mark.parametrize("prefetch", ["", "/,/news/*"])
def test_page_outside_the_allowlist_gets_no_rule(page, prefetch):
    assert build_rule(page, prefetch=prefetch) is None


def test_exclusions_apply_within_the_allowlist():
    assert build_rule("/news/7", prefetch="/news/*")[0] == "/news/7"
    assert build_rule("/news/7/delete", prefetch="/news/*") is None
    assert build_rule("/news/7", prefetch="/news/*", no_prefetch="/news/7") is None


def test_exit_probability_lowers_the_eagerness():
    assert build_rule("/b", 0.91, exit_probability=0.9) == ("/b", "", "moderate")


def test_expected_waste_follows_the_budget():
    probabilities = -np.sort(-np.random.default_rng(1).dirichlet(np.full(30, 0.3), 3000))
    for budget in (0.25, 1, 3):
        waste_budget = WasteBudget(budget)
        waste = [(1 - row[: waste_budget.split_tiers(row.tolist())[0]]).sum() for row in probabilities]
        assert 0.2 * budget < np.mean(waste) <= 0.82 * budget


def test_budget_allows_some_of_several_equally_probable_pages():
    assert WasteBudget(2).split_tiers([0.25] * 4) == (2, 4)


def test_budget_of_zero_disables_prefetching():
    planner = PrefetchPlanner(PrefetchPolicy(Options(site=SITE, prefetch="*")), 0)
    plan = planner.build_plan([Prediction("/b", 1, "rule", None)], 0, SITE)
    assert (plan.status, plan.immediate + plan.hover + plan.press) == ("no_budget", [])


def test_same_site_url_keeps_its_url_variant():
    assert build_rule("http://www.example.com/Menu/")[0] == "/Menu/"
    assert build_rule(SITE)[0] == "/"


@pytest.mark.parametrize(
    "page",
    [
        "frontpage",
        "//a.test/x",
        f"{SITE}//a.test/x",
        "/\\a.test",
        "/a/%2E%2e/b",
        "/#/route",
        "/b?p=1",
        "https://a.test/",
    ],
)
def test_page_that_a_browser_would_resolve_differently_gets_no_rule(page):
    assert build_rule(page) is None


def test_prefetch_queries_allows_query_strings_but_not_action_urls():
    assert build_rule("/b?q=a+b", prefetch_queries=True)[:2] == ("/b", r"q=a\+b")
    assert build_rule("/b?action=logout", prefetch_queries=True) is None


def test_page_learned_before_it_was_ignored_gets_no_rule():
    assert build_rule("/old/1", ignore="/old/*") is None
