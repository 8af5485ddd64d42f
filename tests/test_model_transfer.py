import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from nextpage import Model

SESSIONS = [["/", "/news", "/sport"], ["/", "/news"], ["/", "/shop"]] * 4


@pytest.mark.parametrize("options", [{"min_confidence": 0.5}, {"chunk_size": 4}])
def test_copy_has_the_same_state_and_is_independent(options):
    model = Model("sar", **options).learn(SESSIONS)
    for duplicate in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert (duplicate.options, duplicate.rules()) == (model.options, model.rules())
        duplicate.learn([["/other", "/"]])
        assert duplicate.status()["pages"] == model.status()["pages"] + 1


def test_empty_model_can_be_copied():
    assert copy.deepcopy(Model("sar")).learn(SESSIONS).rules() == Model("sar").learn(SESSIONS).rules()


def test_model_answers_in_a_worker_process():
    model = Model("sar").learn(SESSIONS)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert executor.submit(model.predict, ["/"]).result() == model.predict(["/"])
