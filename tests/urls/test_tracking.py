"""Parameters that are unique to each view."""

import pytest

from nextpage import Model, page_key
from nextpage.config.options import Options
from nextpage.urls.page_normalizer import PageNormalizer


@pytest.mark.parametrize(
    "query",
    [
        *["_=1798884000123", "_=7", "1798884000", "0.7423985723", "v=1798884000", "CB=1798884000"],
        *["anything=1798884000123", "x1=1798884000.123", "rnd=0.5488135039273248", "nocache=1", "_rsc=1x2y3"],
        *["X-ARR-LOG-ID=1", "X-AzureApplicationGateway-LOG-ID=1", "WT.mc_id=a", "xtor=a", "ns_campaign=a"],
        *["hsCtaAttrib=1", "sms_click=a", "ss_source=a", "vmcid=a", "tw_adid=1", "hootPostID=a", "_gac=1"],
        *["msclkid=5f2a", "hsa_acc=1&hsa_la=true&hsa_ol=false", "rb_clickid=1", "ml_subscriber=1", "__s=a"],
        *["vgo_ee=a", "_bta_tid=1", "trk_contact=a", "dm_i=a", "osCsid=a", "CFID=1&CFTOKEN=2", "zenid=a"],
    ],
)
def test_tracking_parameter_or_cache_buster_is_dropped(query):
    assert page_key(f"/a?{query}") == "/a"
    assert page_key(f"/a?id=7&{query}") == "/a?id=7"
    assert page_key(f"/#/a?{query}") == "/#/a"


@pytest.mark.parametrize(
    "query",
    [
        *[
            "id=1798884000123",
            "id=1798884000",
            "productId=1798884000123",
            "ean=2001234567893",
            "p=1798884000",
        ],
        *[
            "from=1798884000123",
            "q=1798884000123",
            "unlisted=1798884000",
            "lat=0.3475964123",
            "r=0.25",
            "v=2",
        ],
        *["t=9798884000123", "s=a", "sp=a", "pk=7", "pk_id=7", "12345"],
    ],
)
def test_parameter_that_may_select_content_stays(query):
    assert page_key(f"/a?{query}") == f"/a?{query}"


def test_ignored_parameters_match_any_case_and_a_prefix():
    normalizer = PageNormalizer(Options(ignore_parameters="visit, ab_*,f[x]"))
    url = "/a;visit=1?Visit=2&visitor=3&ab_test=4&f%5Bx%5D=5#/b?visit"
    assert normalizer.normalize_page(url) == "/a?visitor=3#/b"
    assert page_key(url, "visit, ab_*,f[x]") == page_key(url, ["visit", "ab_*", "f[x]"]) == "/a?visitor=3#/b"


def test_status_names_only_the_parameter_that_visitors_do_not_share(tmp_path):
    sessions = [
        [
            f"/list?cat={index % 25}&visit=a{index}",
            f"/item?cat={index % 25}&visit=b{index}",
            f"/page?id={index}",
            f"/order?order_id={index}",
            f"/search?q=word{index}",
            f"/a?$(x)={index}",
        ]
        for index in range(100)
    ]
    model = Model(ignore_parameters="old").learn(sessions)
    assert model.status()["unique_parameters"] == ["visit"]
    assert model.status()["warnings"][0].endswith("set ignore_parameters=old,visit")
    model.save(tmp_path / "model")
    assert Model.open(tmp_path / "model", ignore_parameters="visit").status()["warnings"] == []
