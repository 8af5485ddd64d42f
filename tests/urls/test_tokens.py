"""URLs that may be personal."""

import pytest

from nextpage.urls.tokens import has_query_or_token


@pytest.mark.parametrize("page", ["/u/jane%40example.com", "/order/AB-1234-5678", "/phone/555-123-4567"])
def test_email_address_or_grouped_number_is_token(page):
    assert has_query_or_token(page)


@pytest.mark.parametrize("page", ["/@jane", "/news/2027-01-02/story-12"])
def test_handle_or_date_is_not_token(page):
    assert not has_query_or_token(page)


@pytest.mark.parametrize(
    ("page", "expected"),
    [("/t/abc123", True), ("/b/4711XY/edit", True), ("/page123", False), ("/css3", False), ("/1080p", False)],
)
def test_short_code_is_token_but_a_numbered_word_is_not(page, expected):
    assert has_query_or_token(page) is expected
