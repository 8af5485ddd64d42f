from nextpage import Model
from nextpage.web.operator.near_matches import find_near_matches


def test_near_matches_are_ranked_normalized_and_exclude_hidden_pages():
    predictor = Model("sar").learn([["/checkout", "/checkouts/old", "/check-in", "/about"]])._get_predictor()
    assert find_near_matches(predictor, "/Chekout?utm_source=newsletter")[:2] == [
        "/checkout",
        "/checkouts/old",
    ]
    assert find_near_matches(predictor, "x" * 8000) == find_near_matches(predictor, "") == []
    vars(predictor)["hidden_mask"] = predictor.snapshot.vocabulary.names == "/checkout"
    assert find_near_matches(predictor, "/chekout")[0] == "/checkouts/old"


def test_empty_model_has_no_near_matches():
    assert find_near_matches(Model("sar")._get_predictor(), "/news") == []
