from fnmatch import fnmatchcase
from urllib.parse import quote, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpage.config.traffic_options import TrafficOptions
from nextpage.outcome import Outcome
from nextpage.urls.canonical import canonicalize_url
from nextpage.urls.page_normalizer import PageNormalizer, page_key
from nextpage.urls.patterns import PagePatterns

JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"


def normalize_page(page, **options):
    return PageNormalizer(TrafficOptions(**options)).normalize_page(page)


@pytest.mark.parametrize(
    "url_variants",
    [
        [
            "https://shop.example/menu",
            "HTTP://www.SHOP.example:80/menu/",
            "https://u:p@shop.example:443/menu#a",
        ],
        [
            "https://shop.example",
            "https://shop.example/?",
            "https://shop.example./#/",
            "https://shop.example?gclid=1",
        ],
        ["/café", "/caf%C3%A9", "/caf%c3%a9/", "/%63afé"],
        ["/wiki/Talk:C++", "/wiki/Talk%3AC%2B%2B"],
        ["/s?a=1&q=x+y", "/s/?q=x%20y&a=1", "/s?UTM_Source=m&q=x y&&a=1&_ga=2"],
        ["/app#/cart", "/app/#!/cart/", "/app#/cart?token=1"],
        ["https://bücher.example/a", "https://xn--bcher-kva.example/a"],
        ["/a", "/a;jsessionid=F00", " /a\n"],
    ],
)
def test_url_variants_have_one_canonical_form(url_variants):
    assert len({canonicalize_url(normalize_page(url)) for url in url_variants}) == 1


def test_distinct_pages_have_distinct_canonical_forms():
    pages = [
        "/a",
        "/A",
        "a",
        "a/",
        "/a?p=12",
        "/a?p=13",
        "/a#/cart",
        "/a/b",
        "/a%2Fb",
        "//a",
        "/a?x=1%262",
        "/a?x=1&2",
    ]
    pages += ["https://one.example/a", "https://two.example/a", "https://one.example:8443/a"]
    assert len({canonicalize_url(normalize_page(page)) for page in pages}) == len(pages)


@pytest.mark.parametrize(
    "page",
    [
        *["frontpage", "17", "What's new?", "C# basics", "/@ann", "/topics/node.js", "/wiki/File:Cat.jpg"],
        *[
            "/blog/how-to-reset-password",
            "/docs/auth/OAuth2",
            "/setup/verify?platform=mobile",
            "/login?next=/news",
        ],
        *[
            "/p/018a981f-4b2d-78ae-947b-bedbaa02a0f4",
            "/watch?v=dQw4w9WgXcQ",
            "/shops?state=CA&zip_code=90210",
        ],
        *[
            "https://login.gov/Help/A1234",
            "/pkg/react@18.2.0",
            "/commit/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b",
            "/TheHistoryOfTheWorldPart2AndItsMaking",
            "/item?id=507f1f77bcf86cd799439011",
        ],
    ],
)
def test_page_without_secrets_is_unchanged(page):
    assert normalize_page(page) == page


@pytest.mark.parametrize(
    "parameter",
    [
        *[
            "token=s",
            "Access_Token=s",
            "key=s",
            "apiKey=s",
            "code=s",
            "code=s&state=s",
            "email=s",
            "session=s",
        ],
        *[
            "PHPSESSID=s",
            "user[password]=s",
            "%74oken=s",
            "X-Amz-Signature=s",
            "amp;token=s",
            "from=192.0.2.7",
        ],
        *["to=ann@mail.example", "to=ann%40mail.example", "to=ann%2540mail.example", "ann@mail.example"],
        *[
            f"t={JWT}",
            "t=9f86d081884c7d659a2feaa0c55ad015",
            "next=/a?token=s",
            "next=%2Fa%3Fx%3D1%26token%3Ds",
        ],
        *["next=https%3A%2F%2Fu%3Ap%40host%2F", "next=/reset-password/s", "d=%7B%22token%22%3A%22s%22%7D"],
        "x=1;token=s",
    ],
)
def test_secret_parameter_is_redacted(parameter):
    assert normalize_page(f"/a?p=1&{parameter}") == "/a?p=1"
    assert normalize_page(f"https://shop.example/#/a?{parameter}") == "https://shop.example/#/a"
    assert normalize_page(f"shop.example/a?p=1&{parameter}") == "shop.example/a?p=1"


@pytest.mark.parametrize(
    "page",
    [
        *[
            "/reset-password",
            "/account/password/reset/x",
            "/verify-email?t=1",
            "/verify?token=1",
            "/verify/abc",
        ],
        *[
            "/en/invite/X7f3K9",
            "/u/ann@mail.example/orders",
            "/u/ann%40mail.example",
            f"/go/{JWT}",
            "/a/token=s",
        ],
        *[
            "/#/reset-password/s",
            "https://shop.example/unsubscribe/s",
            "ann@mail.example",
            "/confirm?t=8f3a9c",
            "/share/Zk3xQ9vLmT2bWc8RyH5nJd7FgP4sAe6U",
        ],
    ],
)
def test_sensitive_page_is_ignored(page):
    assert normalize_page(page) is Outcome.IGNORED


def test_dropped_page_returns_its_outcome():
    options = {"site": "https://shop.example,localhost:8000", "ignore": "/admin/*"}
    assert normalize_page("http://www.shop.example/a", **options) == "http://www.shop.example/a"
    assert normalize_page("http://localhost:8000/a", **options) == "http://localhost:8000/a"
    assert normalize_page("https://shop.example@other.example/a", **options) is Outcome.OTHER_SITE
    assert normalize_page("file:///a", **options) is Outcome.OTHER_SITE
    assert normalize_page("https://shop.example/%61dmin/users", **options) is Outcome.IGNORED
    assert normalize_page("/logo.PNG?v=2") is normalize_page("/static/x.js") is Outcome.ASSET
    assert (
        normalize_page(" ") is normalize_page("https:///a") is normalize_page("/\udce9") is Outcome.BAD_PAGE
    )
    assert normalize_page("/" + "a" * 2048) is Outcome.TOO_LARGE
    assert normalize_page("/a?utm_content=" + "a" * 5000) == "/a"


def test_grouped_page_maps_to_group_name():
    normalizer = PageNormalizer(TrafficOptions(groups="/product/*, sport=/football/*, sport=/tennis, /?p=*"))
    pages = ["https://shop.example/product/7", "/football/a/b", "/tennis/", "/?p=3", "/product", "sport"]
    assert [normalizer.normalize_page(page) for page in pages] == [
        "/product/*",
        "sport",
        "sport",
        "/?p=*",
        "/product",
        "sport",
    ]
    assert normalizer.is_group_name("/product/*") and not normalizer.is_group_name("/product")


def test_page_key_is_normalized_path_and_query():
    assert (
        page_key("https://www.example.com/world/story-1/?utm_source=a&b=2&a=1#top")
        == "/world/story-1?a=1&b=2"
    )
    assert page_key("https://example.com") == "/"
    assert page_key("frontpage") == "frontpage"
    assert canonicalize_url("https://www.example.com/a", "example.com") == ("", "/a")


URL_TOKENS = [
    *"/?&=#%@.;:+! a1é\x1b\n",
    "https://",
    "token",
    "utm_a",
    "%2F",
    "%40",
    "%25",
    "verify",
    "b.co",
    ".png",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(URL_TOKENS), max_size=12).map("".join))
def test_normalization_is_idempotent(raw_page):
    page = normalize_page(raw_page)
    if isinstance(page, str):
        assert page.isprintable()
        assert normalize_page(page) == page
        assert page_key(raw_page) == canonicalize_url(page)[1]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_canonicalization_preserves_percent_encoded_segments(segments):
    path = canonicalize_url("/" + "/".join(quote(segment, safe="") for segment in segments))[1]
    assert [unquote(segment) for segment in path.split("/")[1:]] == segments
    assert canonicalize_url(path)[1] == path


@given(st.text("ab*", min_size=1, max_size=7), st.text("ab", min_size=1, max_size=8))
def test_patterns_agree_with_fnmatch(pattern, name):
    assert PagePatterns([f"/{pattern}"]).matches_page(f"/{name}") == fnmatchcase(name, pattern)


@pytest.mark.parametrize(
    ("pattern", "page", "expected"),
    [
        ("/cart", "https://www.shop.example/cart/", True),
        ("/cart", "/cart/items", False),
        ("/a?y=2&x=1", "/a?x=1&y=2", True),
        ("/a?b", "/axb", False),
        ("/café/*", "/caf%C3%A9/menu", True),
        ("*.html", "/a/b.html?x=1", True),
        ("msn-*", "msn-news", True),
        ("*", "anything", True),
        ("/a#*", "/a", True),
        ("https://blog.example/*", "http://www.blog.example/a", True),
        ("blog.example/*", "https://shop.example/a", False),
        ("*.example/a", "https://shop.example/a", True),
        ("https://blog.example/a", "/a", False),
        ("https://shop.example/a", "/a", True),
        ("/" + "*a" * 40 + "b", "/" + "a" * 2000, False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_pattern_matches_page(pattern, page, expected):
    assert PagePatterns([pattern], default_host="shop.example").matches_page(page) is expected
    assert not PagePatterns([])


@pytest.mark.parametrize("prefix", ["/", ""])
def test_decomposed_accent_is_the_same_page_as_the_composed_one(prefix):
    composed, decomposed = f"{prefix}caf\u00e9", f"{prefix}cafe\u0301"
    assert PageNormalizer(TrafficOptions()).normalize_page(decomposed) == composed
    assert page_key(decomposed) == page_key(composed)
    assert PagePatterns([f"{decomposed}*"]).matches_page(composed)
