"""HTTP tests of the operator port."""

import asyncio
import json
import re
from base64 import b64encode

import pytest
import yaml
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from deploy.local.services import find_free_port
from nextpage.config.settings import Settings
from nextpage.errors import UnavailableError
from nextpage.serving.health import Health
from nextpage.web.server import serve_http
from tests.support.polling import wait_until
from tests.support.web import ROOT, NextpageProcess, send_request, write_events

SITE = "https://example.com"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("api")
    events_file = write_events(directory / "traffic.jsonl", [["/a", "/b", "/b"]] * 200 + [["/a", "/c"]] * 100)
    with NextpageProcess(directory, "serve", events_file) as server:
        yield server


def scrape_metrics(port):
    families = text_string_to_metric_families(send_request(port, "/metrics").body.decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_get_and_post_return_the_same_answer(server):
    query = {"id": "q", "k": 1, "unseen": True, "exclude": ["/b", "/x"]}
    answer = send_request(server.port, "/v1/predict", query | {"path": ["/z", "/a"]}).json
    assert answer == server.get("/v1/predict", page=["/z", "/a"], **query).json
    assert (answer["id"], [prediction["page"] for prediction in answer["predictions"]]) == ("q", ["/c"])


def test_array_of_queries_returns_each_answer_or_error(server):
    queries = [{"id": 1, "path": ["/a"]}, {"id": 2, "k": 0}, {"path": ["/z", "/a"], "k": 1}]
    assert send_request(server.port, "/v1/predict", json.dumps(queries).encode()).json == [
        send_request(server.port, "/v1/predict", query).json for query in queries
    ]
    assert (
        "limit of 1000"
        in send_request(server.port, "/v1/predict", json.dumps([{}] * 1001).encode()).json["error"]
    )


def test_invalid_query_returns_its_id_and_the_cause(server):
    for response in (
        server.get("/v1/predict", id="q", k=0),
        send_request(server.port, "/v1/predict", {"id": "q", "k": 0}),
    ):
        assert (response.status, response.json["id"], response.json["error"][:2]) == (400, "q", "k:")
    assert send_request(server.port, "/v1/predict", b"{").json["id"] is None
    assert send_request(server.port, "/v1/predict", b" " * (2**20 + 1)).status == 413


@pytest.mark.parametrize(
    "url",
    [
        "/v1/rules?kind=x",
        "/v1/rules?format=xml",
        "/v1/rules?limit=-1",
        "/v1/flows",
        "/v1/trends?span=x",
        "/v1/pages?x=1",
    ],
)
def test_error_names_the_invalid_parameter(server, url):
    response = send_request(server.port, url)
    assert response.status == 400
    assert response.json["error"].startswith(url.partition("?")[2].partition("=")[0] or "page")


def test_rules_are_filtered_by_page_and_confidence(server):
    [rule] = server.get("/v1/rules", kind="recent", page="/a", min_confidence=0.5).json
    assert (rule["antecedent"], rule["consequent"], rule["count"]) == (["/a"], ["/b"], 200)


def test_overview_names_no_topic_under_serve(server):
    assert server.get("/v1/overview").json["setup"]["topic"] is None


def test_metrics_agree_with_the_status(server):
    metrics, status = scrape_metrics(server.port), server.get("/v1/status").json
    assert metrics["nextpage_events_read_total",] == 800
    assert metrics["nextpage_events_skipped_total", "reload"] == 200
    assert [metrics[f"nextpage_{name}",] for name in ("ready", "healthy", "learner_active")] == [1, 1, 1]
    assert metrics["nextpage_accuracy", "hit@1", "blend"] == status["accuracy"]["blend"]["hit@1"]


def read_monitoring_expressions():
    [group] = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    return [
        item["expr"] for items in (group["rules"], *(panel["targets"] for panel in panels)) for item in items
    ]


def test_worker_reports_its_status_topic_and_all_metrics_of_the_alerts_and_grafana(env, tmp_path):
    used_metrics = set(re.findall(r"\b(?:nextpage|process)_\w+", " ".join(read_monitoring_expressions())))

    def get_metric_names():
        families = re.findall(r"# TYPE (\w+)", worker.get("/metrics").body.decode())
        return {*families, *(name for name, *_ in scrape_metrics(worker.port))}

    with NextpageProcess(tmp_path, "worker", env=env, site=SITE) as worker:
        validate_response(worker.get("/openapi.json").json, "/v1/status", worker.get("/v1/status"))
        wait_until(lambda: used_metrics <= get_metric_names())
        wait_until(lambda: scrape_metrics(worker.port)["nextpage_learner_active",])
        assert worker.get("/v1/overview").json["setup"]["topic"] == f"{env['NEXTPAGE_NAMESPACE']}.events"


def validate_response(document, path, response, method="get"):
    """Validate the whole body against the OpenAPI `document`. An undocumented field at any depth fails."""
    responses = document["paths"][path][method]["responses"]
    content = responses.get(str(response.status), responses.get("default"))["content"]
    media_type = response.headers.get_content_type()
    closed_schemas = {
        name: {"additionalProperties": False} | schema
        for name, schema in document["components"]["schemas"].items()
    }
    schema = content[media_type]["schema"] | {"components": {"schemas": closed_schemas}}
    Draft202012Validator.check_schema(schema)
    body = response.json if media_type == "application/json" else response.body.decode()
    Draft202012Validator(schema).validate(body)


def test_every_documented_route_matches_its_schema(server):
    document = server.get("/openapi.json").json
    assert len(document["paths"]) == 16
    for path, operations in document["paths"].items():
        if path in ("/v1/catalog", "/v1/compare"):  # They need a token, and two days of traffic.
            continue
        parameters = {item["name"]: "/a" for item in operations["get"]["parameters"] if item["required"]}
        response = server.get(path, **parameters)
        assert response.status == 200
        assert response.body != b"[]"
        validate_response(document, path, response)


@pytest.mark.parametrize(
    ("url", "status", "expected_text"),
    [
        ("/v1/predict?page=/a&id=q", 200, '"antecedent"'),
        ("/v1/predict?k=0&id=q", 400, '"id":"q"'),
        ("/v1/rules?kind=ordered", 200, '"weights"'),
        ("/v1/rules?kind=recent", 200, '"lift"'),
        ("/v1/rules?kind=boolean", 200, '"lift"'),
        ("/v1/rules?format=csv", 200, "antecedent,"),
        ("/v1/trends?span=minutes", 200, '"usual"'),
        ("/v1/flows?page=/unknown", 404, '"error"'),
    ],
)
def test_response_variants_match_their_schemas(server, url, status, expected_text):
    response = send_request(server.port, url)
    assert response.status == status
    assert expected_text in response.body.decode()
    validate_response(server.get("/openapi.json").json, url.partition("?")[0], response)


def test_catalog_cannot_be_written_without_a_configured_token(server):
    response = send_request(server.port, "/v1/catalog", {"page": "/a"}, method="PUT")
    assert (response.status, "NEXTPAGE_TOKEN" in response.json["error"]) == (403, True)


def test_posted_query_matches_its_schema(server):
    response = send_request(server.port, "/v1/predict", {"id": 7, "path": ["/a"]})
    assert response.status == 200
    validate_response(server.get("/openapi.json").json, "/v1/predict", response, "post")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:6066", 200),
        ("a.localhost", 200),
        ("worker:6066", 200),
        ("nextpage-operator.default.svc", 200),
        ("evil.test", 403),
        ("localhost.evil.test", 403),
    ],
)
def test_only_private_hosts_are_allowed_without_a_token(server, host, status):
    assert send_request(server.port, "/v1/status", headers={"Host": host}).status == status


def test_token_is_required_except_for_probes(tmp_path):
    with NextpageProcess(tmp_path, "serve", token="s3cret") as server:
        for path in ("/", "/v1/status", "/v1/predict", "/metrics", "/static/main.js"):
            for authorization in ("", "Bearer", "Bearer s3cre", "s3cret", "Basic é", "Basic a", "Bearer é"):
                assert send_request(server.port, path, headers={"Authorization": authorization}).status == 401
            for authorization in ("Bearer s3cret", f"Basic {b64encode(b'ann:s3cret').decode()}"):
                assert (
                    send_request(
                        server.port, path, headers={"Authorization": authorization, "Host": "ops.test"}
                    ).status
                    == 200
                )
        assert server.get("/healthz").status == 200
        assert "s3cret" not in server.log.read_text()


class UnavailableService:
    """A service whose Kafka cluster is unavailable."""

    def raise_unavailable(self, *_, **__):
        raise UnavailableError("Kafka at 10.1.2.3 is unavailable")

    predictor = property(raise_unavailable)
    answer_query = get_status = record_event = raise_unavailable
    address_key = b"key"

    def __init__(self):
        self.health = Health()
        self.health.report_result("redis", None)
        self.health.report_result("learn", None)
        self.health.mark_idle("learn")  # It has become a standby.
        self.health.report_result("kafka", UnavailableError("Kafka at 10.1.2.3 is unavailable"))

    def get_readiness_errors(self):
        return ["Kafka at 10.1.2.3 is unavailable"]

    def is_stalled(self):
        return False


def test_outage_returns_503_with_the_cause_only_on_the_operator_port():
    settings = Settings(port=find_free_port(), public_port=find_free_port(), site=SITE)

    def check_responses():
        document = send_request(settings.port, "/openapi.json").json
        for path in ("/v1/predict", "/v1/status", "/v1/rules", "/v1/overview", "/readyz"):
            response = send_request(settings.port, path)
            assert (response.status, b"10.1.2.3" in response.body) == (503, True)
            if path != "/v1/overview":
                validate_response(document, path, response)
        assert (
            send_request(settings.port, "/healthz").status == send_request(settings.port, "/").status == 200
        )
        metrics = scrape_metrics(settings.port)
        assert [metrics[f"nextpage_{name}",] for name in ("ready", "healthy", "learner_active")] == [0, 0, 0]
        assert [metrics["nextpage_component_healthy", name] for name in ("redis", "kafka")] == [1, 0]
        for path, body in (("/events", {"visitor": "v", "page": "/"}), ("/speculation-rules?page=/", None)):
            response = send_request(settings.public_port, path, body, {"Origin": SITE})
            assert (response.status, b"10.1.2.3" in response.body) == (503, False)

    async def main():
        async with serve_http(UnavailableService(), settings):
            await asyncio.to_thread(check_responses)

    asyncio.run(main())


def test_requests_to_both_ports_are_counted_and_timed_by_route_template():
    settings = Settings(port=find_free_port(), public_port=find_free_port(), site=SITE)

    def send_requests():
        for index in range(3):
            send_request(settings.port, f"/v1/predict?page=/{index}")
            send_request(settings.port, f"/unknown-{index}")
            send_request(settings.public_port, f"/unknown-{index}")
        send_request(settings.port, "/v1/predict", headers={"Host": "public.test"})
        send_request(settings.public_port, "/nextpage.js")
        return scrape_metrics(settings.port)

    async def main():
        async with serve_http(UnavailableService(), settings):
            return await asyncio.to_thread(send_requests)

    metrics, histogram = asyncio.run(main()), "nextpage_http_request_duration_seconds"
    assert {key[1:]: count for key, count in metrics.items() if key[0] == "nextpage_http_requests_total"} == {
        ("503", "operator", "/v1/predict"): 3,
        ("403", "operator", "/v1/predict"): 1,
        ("404", "operator", "unmatched"): 3,
        ("404", "public", "unmatched"): 3,
        ("200", "public", "/nextpage.js"): 1,
    }
    labels = "operator", "/v1/predict"
    assert metrics[f"{histogram}_bucket", "60.0", *labels] == metrics[f"{histogram}_count", *labels] == 4
    assert metrics[f"{histogram}_sum", *labels] > 0
