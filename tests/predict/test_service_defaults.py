"""The default answers of `worker` and `serve`, on one site's traffic."""

import json
import uuid
from contextlib import ExitStack

import pytest
import redis

import nextpage
from tests.support.polling import wait_until
from tests.support.web import NextpageProcess, format_event_lines
from tests.support.workers import produce_records, run_nextpage

SHOP, BLOG = "https://shop.example", "https://blog.example"
ORDER = f"{SHOP}/orders/{uuid.UUID(int=3**80)}"
TRIAL_SESSIONS = [[f"{SHOP}/", f"{SHOP}/about", ORDER, f"{SHOP}/search?q=jane+doe", f"{SHOP}/cart"]]
LATER_SESSIONS = [
    *([f"{SHOP}/", f"{SHOP}/cart", *[f"{SHOP}/checkout"] * (index % 10 == 0)] for index in range(200)),
    *([f"{BLOG}/?_={1798884000123 + index}", f"{BLOG}/post?mine={index}"] for index in range(400)),
    *([f"{SHOP}/promo?visit=v{index}"] for index in range(30)),
]


@pytest.fixture(params=["worker", "serve"])
def service(request, tmp_path):
    """Yield the process, a function that makes it learn sessions, and the arguments for an edit."""
    events_path, read_count = tmp_path / "events.jsonl", 0
    events_path.touch()
    env = request.getfixturevalue("env") if request.param == "worker" else None
    state_arguments = [] if env else ["--state", tmp_path / "state"]
    arguments = ["worker"] if env else ["serve", events_path, "--follow", *state_arguments]

    def learn_sessions(sessions):
        nonlocal read_count
        text = format_event_lines(sessions, 1_700_000_000 + 100 * read_count, f"v{read_count}-")
        if env:
            produce_records(env, [(b"key", line) for line in text.splitlines()])
        else:
            with events_path.open("a") as file:
                file.write(text)
        read_count += text.count("\n")
        wait_until(lambda: process.get_event_counts()["learned"] == read_count, 60)

    with NextpageProcess(tmp_path, *arguments, env=env, ignore_parameters="mine") as process:
        yield process, learn_sessions, state_arguments


def get_pages(answer):
    return [prediction["page"] for prediction in answer["predictions"]]


def test_default_answers_are_private_calibrated_and_stay_on_their_host(service):
    process, learn_sessions, state_arguments = service
    learn_sessions(TRIAL_SESSIONS)
    wait_until(lambda: process.predict_pages("/") == [f"{SHOP}/about", f"{SHOP}/cart"])

    learn_sessions(LATER_SESSIONS)
    wait_until(lambda: process.predict_pages("/") == [f"{SHOP}/cart", f"{SHOP}/checkout"])
    assert (f"{SHOP}/about", ORDER) in process.get_transition_counts()
    after_order = process.get("/v1/predict", page=["/", ORDER])
    assert (
        get_pages(after_order.json) and b"orders" not in after_order.body and b"jane" not in after_order.body
    )

    cart = process.get("/v1/predict", page="/cart").json
    assert cart["exit_probability"] == pytest.approx(0.9, abs=0.03)
    assert get_pages(cart)[0] == f"{SHOP}/checkout" and cart["predictions"][0]["probability"] > 0.5

    assert process.predict_pages(f"{BLOG}/?_=1798889999999") == [f"{BLOG}/post"]
    for page, host in (f"{BLOG}/typo", BLOG), ("/typo", SHOP), ("/other-typo", SHOP):
        answer = process.get("/v1/predict", page=["/", page][page != "/typo" :]).json
        assert answer["unknown_pages"] == [page]
        assert {page.rpartition("/")[0] for page in get_pages(answer)} == {host}

    status = process.get("/v1/status").json
    assert (status["default_host"], status["unique_parameters"]) == ("shop.example", ["visit"])
    assert status["warnings"][0].endswith("NEXTPAGE_IGNORE_PARAMETERS=mine,visit")

    if not state_arguments:
        check_redis_answers(process.env, cart)
    for pattern, expected_output in ("v0-0", "No page matches v0-0"), ("/promo*", "Forgotten: 30 pages"):
        assert run_nextpage(process.env, "forget", pattern, *state_arguments).stdout.startswith(
            expected_output
        )


def check_redis_answers(env, cart_answer):
    namespace = env["NEXTPAGE_NAMESPACE"]
    with ExitStack() as stack:
        client = stack.enter_context(nextpage.Client(env["NEXTPAGE_REDIS"], namespace))
        assert json.loads(client.predict("/cart").to_json()) == cart_answer
        connection = stack.enter_context(redis.Redis.from_url(env["NEXTPAGE_REDIS"]))

        def get_answer(key):
            return json.loads(connection.get(f"{namespace}:{key}") or '{"predictions": []}')

        wait_until(lambda: get_answer("next:/cart") == cart_answer)
        wait_until(lambda: set(get_pages(get_answer("popular:blog.example"))) == {f"{BLOG}/", f"{BLOG}/post"})
        assert set(get_pages(get_answer("popular"))) == {f"{SHOP}/", f"{SHOP}/cart", f"{SHOP}/checkout"}
        keys = [*connection.scan_iter(f"{namespace}:next:*"), *connection.scan_iter(f"{namespace}:popular*")]
        answers = b"".join(connection.mget(keys))
        assert not [text for text in (b"about", b"orders", b"jane", b"promo") if text in answers]
