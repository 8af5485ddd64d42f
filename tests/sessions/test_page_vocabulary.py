import numpy as np
from msgspec.structs import replace

from nextpage import Model
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.sessions.vocabulary_builder import BYTES_PER_BUDGET_UNIT, VocabularyBuilder


def build_vocabulary(*batches, default_host=""):
    """Each view in `batches` is a URL, or a (URL, witness) pair."""
    builder = VocabularyBuilder(default_host)
    for batch in batches:
        names, witnesses = zip(*((view, 1) if isinstance(view, str) else view for view in batch), strict=True)
        builder.encode_pages(np.array(names, object), np.array(witnesses, np.uint16))
    return PageVocabulary.from_state(builder.dump_state())


def test_page_name_is_most_viewed_url_variant():
    vocabulary = build_vocabulary(["http://www.a.example/menu"], ["https://a.example/menu/"] * 2)
    assert vocabulary.names[vocabulary.live_mask].tolist() == ["https://a.example/menu/"]


def test_path_without_host_resolves_to_most_viewed_host_with_that_path():
    vocabulary = build_vocabulary(
        ["https://b.example/x", "https://b.example/only", *["https://a.example/x"] * 3]
    )
    assert vocabulary.names[vocabulary.find_page_id("/x")] == "https://a.example/x"
    assert vocabulary.names[vocabulary.find_page_id("/only")] == "https://b.example/only"
    assert vocabulary.find_page_id("https://a.example/only") == UNKNOWN_PAGE
    assert [vocabulary.get_lookup_key(page) for page in range(3)] == ["b.example/x", "b.example/only", "/x"]


def test_url_with_unknown_host_resolves_to_path_without_host():
    assert build_vocabulary(["/x"]).find_page_id("https://a.example/x/") == 0


def test_default_host_is_equivalent_to_no_host():
    assert build_vocabulary(["/x", "https://a.example/x"], default_host="a.example").live_mask.sum() == 1


def test_fifth_distinct_visitor_erases_witnesses():
    four_visitors = [("/x", 11), ("/x", 12), ("/x", 12), ("/y", 15)], [("/x", 11), ("/x", 13), ("/x", 14)]
    assert build_vocabulary(*four_visitors).has_visitors(5).tolist() == [False, False]
    vocabulary = build_vocabulary(*four_visitors, [("/x", 15), ("/x", 16)])
    assert vocabulary.has_visitors(5).tolist() == [True, False]
    assert vocabulary.stats.witnesses[0].tolist() == [1] * 5


def test_default_host_set_on_restore_applies_unless_it_already_has_pages():
    witnesses = np.ones(1, np.uint16)
    for first_url in "/x", "https://a.example/x":
        builder = VocabularyBuilder("")
        builder.encode_pages(np.array([first_url], object), witnesses)
        builder = VocabularyBuilder.from_state(builder.dump_state(), "a.example")
        assert builder.encode_pages(np.array(["https://a.example/x/"], object), witnesses).tolist() == [0]


def test_primary_host_is_stored_until_it_has_no_page_and_the_site_overrides_it():
    def add_views(builder, url, view_count):
        builder.encode_pages(np.array([url] * view_count, object), np.ones(view_count, np.uint16))
        builder.pin_primary_host()
        return PageVocabulary.from_state(builder.dump_state())

    builder = VocabularyBuilder("")
    add_views(builder, "https://a.example/x", 1)
    builder = VocabularyBuilder.from_state(builder.dump_state(), "")
    vocabulary = add_views(builder, "https://b.example/x", 9)
    assert (vocabulary.find_page_id("/x"), vocabulary.list_hosts(9)) == (0, ["a.example", "b.example"])
    assert [vocabulary.get_lookup_key(page) for page in range(2)] == ["/x", "b.example/x"]

    format_1_state = replace(builder.dump_state(), primary_host=None)
    assert VocabularyBuilder.from_state(format_1_state, "").primary_host == "b.example"
    with_site = VocabularyBuilder.from_state(builder.dump_state(), "b.example")
    assert add_views(with_site, "https://a.example/x", 20).get_lookup_key(1) == "/x"

    builder.free_rows(np.array([True, False]))
    assert add_views(builder, "https://c.example/x", 1).primary_host == "b.example"


def test_long_urls_stay_within_the_bytes_of_the_page_budget():
    pages = [f"/{index}/{'é-' * 650}" for index in range(3000)]
    events = {"visitor": list(range(3000)), "page": pages, "time": (1.7e9 + np.arange(3000) / 10).tolist()}
    model = Model(max_pages=1000).learn_events(events)
    status, max_step_size = model.status(), 100
    assert status["dropped"]["pages"] > 0
    assert status["pages"] <= 1000 * BYTES_PER_BUDGET_UNIT // len(pages[0].encode()) + max_step_size
