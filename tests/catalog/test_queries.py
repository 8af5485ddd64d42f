"""The catalog's effect on answers, in a `Model`."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage import Model
from nextpage.catalog import editor
from nextpage.catalog.catalog import Catalog
from nextpage.catalog.editor import CatalogEditor, delete_matching_entries
from nextpage.catalog.record import CatalogRecord, Tombstone
from nextpage.catalog.terms import hash_attribute
from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.storage.format.catalog_state import CatalogState
from tests.support.catalog import DAY_S, FILTERS, SESSIONS, TITLE, build_records


def predict_pages(model, *path, **options):
    return [prediction.page for prediction in model.predict(path, **options).predictions]


@pytest.mark.parametrize("strategy", ["blend", "sar", "hybrid"])
def test_filters_apply_before_k_and_unviewed_pages_come_last(strategy, tmp_path):
    model = Model(strategy).learn(SESSIONS).load_catalog(build_records())
    recent, unviewed = model.predict("/", k=2, **FILTERS).predictions
    assert (recent.page, recent.title, recent.attributes) == ("/news/recent", TITLE, {"type": "article"})
    assert (unviewed.page, unviewed.source, unviewed.probability) == ("/news/unviewed", "catalog", 0)
    assert set(predict_pages(model, "/")) == {"/news/old", "/video/clip", "/news/recent", "/news/unviewed"}
    candidates = ["/news/unviewed/", "/video/clip?utm_source=a", "/news/removed", "/absent", "/a.png", ""]
    assert predict_pages(model, "/", candidates=candidates) == ["/video/clip", "/news/unviewed"]
    assert predict_pages(model, "/", candidates=[]) == predict_pages(model, "/", where={"type": []}) == []
    assert predict_pages(model, "/", exclude="/news/*") == ["/video/clip"]
    assert "/news/unviewed" not in predict_pages(model, "/news/unviewed")
    assert "/news/unviewed" not in predict_pages(model, "/news/unviewed", "/", unseen=True)
    model.save(tmp_path / "model")
    assert Model.open(tmp_path / "model").predict("/", **FILTERS) == model.predict("/", **FILTERS)


def test_filters_without_a_catalog():
    model = Model().learn(SESSIONS)
    assert predict_pages(model, "/", candidates=["/news/recent"], k=1) == ["/news/recent"]
    assert predict_pages(model, "/", where={"a": 1}) == predict_pages(model, "/", max_age=1e12) == []
    assert b"title" not in model.predict("/").to_json()


def test_unviewed_pages_rank_by_shared_attributes_and_section_and_then_by_recency():
    now = time.time()
    tags = {
        "/sport/current": "chess",
        "/sport/both": "chess",
        "/world/tag": "chess",
        "/sport/section": "golf",
    }
    tags |= {"/sport/newer": "golf", "/world/unrelated": "golf"}
    rows = [
        {"page": page, "published": now - DAY_S + index, "attributes": {"tags": [tag]}}
        for index, (page, tag) in enumerate(tags.items())
    ]
    expected = ["/sport/both", "/world/tag", "/sport/newer", "/sport/section", "/world/unrelated"]
    assert predict_pages(Model().load_catalog(rows), "/sport/current") == expected
    assert predict_pages(Model().learn([["/sport/current"]]).load_catalog(rows), "/sport/current") == expected
    assert predict_pages(Model().load_catalog(rows), "/world/absent", k=2) == [
        "/world/unrelated",
        "/world/tag",
    ]


@pytest.mark.parametrize("site", [{}, {"site": "https://example.com"}])
@pytest.mark.parametrize("traffic_origin", ["", "https://www.example.com"])
@pytest.mark.parametrize("catalog_origin", ["", "http://example.com"])
def test_any_url_variant_is_one_page_and_is_exempt_from_min_visitors(site, traffic_origin, catalog_origin):
    model = Model(min_visitors=5, **site).learn([[traffic_origin + page for page in ("/", "/a", "/b")]])
    assert predict_pages(model, "/") == []
    model.load_catalog([{"page": f"{catalog_origin}/a/?utm_source=feed", "title": "A"}])
    assert [(each.page, each.title) for each in model.predict("/").predictions] == [
        (f"{traffic_origin}/a", "A")
    ]
    for page in "/a", "https://example.com/a":
        assert predict_pages(model.load_catalog([{"page": page, "removed": True}]), "/") == []
        assert len(predict_pages(model.load_catalog([{"page": f"{catalog_origin}/a"}]), "/")) == 1


def test_where_compares_values_as_text():
    model = Model().load_catalog([{"page": "/a", "attributes": {"year": 2027, "free": True, "at": "a:b"}}])
    for where in {"year": "2027", "free": True}, {"year": [1, 2027.0]}, ["free:true", "at:a:b"]:
        assert predict_pages(model, "/", where=where) == ["/a"]
    assert predict_pages(model, "/", where={"year": 2027, "free": False}) == []


@pytest.mark.parametrize(
    "fields",
    [{"where": {"a": None}}, {"where": {"a": {"b": 1}}}, {"where": "type"}, {"where": {"a": range(1001)}},
     {"max_age": -1}, {"max_age": float("nan")}, {"candidates": ["/"] * 10_001}],
)  # fmt: skip
def test_invalid_filter_names_its_field(fields):
    with pytest.raises(NextpageError, match=f"^{next(iter(fields))}"):
        Model().predict("/", **fields)


@pytest.mark.parametrize(
    "row",
    [None, {}, {"page": ["/a"]}, {"page": "/a.png"}, {"page": "/a", "published": "soon"},
     {"page": "/a", "published": "01/02/2027"}, {"page": "/a", "title": "x" * 1001}, {"page": "/a", "title": "\ud800"},
     {"page": "/a", "attributes": []}, {"page": "/a", "attributes": {"a": "x" * 9000}}, {"page": "/a", "removed": "no"},
     {"page": "https://other.example/a"}],
)  # fmt: skip
def test_invalid_row_costs_only_itself(row):
    with pytest.warns(UserWarning, match="row 1: "):
        model = Model(site="https://example.com").load_catalog([{"page": "/b"}, row, {"page": "/c"}])
    assert sorted(predict_pages(model, "/")) == ["/b", "/c"]


def test_merge_keeps_removals_and_missing_fields_and_a_full_catalog_rejects_new_pages(monkeypatch):
    monkeypatch.setattr(editor, "MAX_CATALOG_PAGES", 2)
    write_changes = CatalogEditor(Options()).write_changes
    records = [CatalogRecord("/a", is_removed=True), CatalogRecord("/b", "B", 5, '{"x":1}')]
    state, _ = write_changes(CatalogState(), records)
    refresh = [
        CatalogRecord("/a", "A"),
        CatalogRecord("/b", None, None, '{"y":2}', modified_at=9),
        CatalogRecord("/c"),
    ]
    state, result = write_changes(state, refresh, merge=True)
    assert result == (1, 1, [(2, "the catalog is full: the limit is 2 pages")])
    assert set(Catalog.from_state(state).iter_records()) == {
        records[0],
        CatalogRecord("/b", "B", 5, '{"x":1,"y":2}'),
    }
    assert write_changes(state, refresh, merge=True)[0] is state


PAGES = st.integers(0, 30).map("/{}".format)
RECORDS = st.builds(
    CatalogRecord,
    PAGES,
    st.sampled_from([None, "é"]),
    st.none() | st.integers(0, 5).map(lambda seconds: seconds * 10**6),
    st.sampled_from(["{}", '{"t":1}', '{"t":[1,2]}']),
    st.booleans(),
    st.none(),
)


@given(st.lists(st.lists(RECORDS | st.builds(Tombstone, PAGES), max_size=20), max_size=8))
def test_segments_equal_a_dict(batches):
    state, expected, catalog_editor = CatalogState(), {}, CatalogEditor(Options())
    for changes in batches:
        state, _ = catalog_editor.write_changes(state, changes)
        expected |= {change.page: change for change in changes}
    state, _ = delete_matching_entries(state, "/2*")
    records = {each for page, each in expected.items() if isinstance(each, CatalogRecord) and page[1] != "2"}
    catalog = Catalog.from_state(state)
    assert (len(catalog), set(catalog.iter_records())) == (len(records), records)
    assert {text.split("\t")[0] for each in catalog.segments for text in each.entries.text} == {
        record.page for record in records
    }
    tagged = set(map(catalog.get_record, catalog.find_term_indices(hash_attribute("t", 1))))
    assert tagged == {record for record in records if record.attributes}
    recent = set(map(catalog.get_record, range(catalog.count_published_since(3))))
    assert recent == {record for record in records if (record.published_at or 0) >= 3 * 10**6}


def test_filter_finds_the_rare_successors_of_a_hub():
    """The hub's row is long enough for `_merge_disallowed_entries` in any split into runs."""
    sessions = [["/", f"/p/{index}"] for index in range(2000)] + [
        ["/", f"/p/{index}"] for index in range(100)
    ] * 5
    model = Model().learn([*sessions, ["/", "/p/1500"], ["/other", "/elsewhere"]])
    predictions = model.predict("/", candidates=["/p/1999", "/p/1500", "/elsewhere"]).predictions
    assert [(each.page, each.source) for each in predictions[:2]] == [
        ("/p/1500", "rule"),
        ("/p/1999", "rule"),
    ]
    assert [each.page for each in predictions[2:]] == ["/elsewhere"]
