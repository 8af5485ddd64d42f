"""The order of precedence between explicit and stored options."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from nextpage import Model
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.learning.learner import Learner
from nextpage.standalone.edit_queue import edit_state
from nextpage.storage.archive import load_archive, save_archive
from nextpage.storage.format.state import Manifest, SavedSettings
from tests.support.web import NextpageProcess


def test_fixed_then_explicit_then_writer_then_saved_then_default():
    saved = SavedSettings({"kappa": 0.1, "window": 1, "lateness": 1, "removed_option": 1})
    model = replace(Learner(Options(half_life=60)).dump_state(), saved=saved)
    options = resolve_options(Options(half_life=5, kappa=0.3), model, {"kappa": 0.2, "window": 2})
    assert (options.half_life, options.kappa, options.window, options.lateness) == (60, 0.3, 2, 1)
    assert options.max_pages == Options().max_pages


def test_offline_forget_evicts_nothing_from_a_model_over_the_default_budget(tmp_path, monkeypatch):
    """The file records no options, as a format 1 state file does not."""
    monkeypatch.setattr("nextpage.sessions.vocabulary_builder.BYTES_PER_BUDGET_UNIT", 1)
    page_count, path = Options().max_pages // 100 + 10, tmp_path / "state"
    sessions = [[f"/{page:099}" for page in range(start, start + 2)] for start in range(0, page_count, 2)]
    Model(max_pages=200 * page_count, max_rules=10**8).learn(sessions).save(path)
    save_archive(path, Manifest(replace(load_archive(path)[1], saved=SavedSettings())))
    assert edit_state(path, "forget", f"/{7:099}") == 1
    status = Model.open(path).status()
    assert (status["pages"], status["dropped"]) == (page_count - 1, {"pages": 0, "rules": 0})


@pytest.mark.parametrize("is_state", [False, True])
def test_serve_uses_saved_options_unless_they_are_set(tmp_path, is_state):
    Model("sar", max_pages=500_000, max_rules=2000).learn([["/a", "/b"]] * 5).save(tmp_path / "model")
    arguments = ["--state", "model"] if is_state else ["model"]
    for _ in range(1 + is_state):
        with NextpageProcess(tmp_path, "serve", *arguments, max_rules=3000) as server:
            assert server.get("/v1/predict", page="/a").json["strategy"] == "sar"
            budget = server.get("/v1/status").json["budget"]
            assert (budget["pages"], budget["rules"]) == (500_000, 3000)


def test_offline_edit_keeps_local_models_of_a_chunked_file(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "storage/formats/1/chunked-model.nextpage", tmp_path)
    rules = Model.open(path).rules()
    assert edit_state(path, "hide", "/absent") == 0
    assert Model.open(path).rules() == rules != []
