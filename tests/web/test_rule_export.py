"""Paging and streaming of `/v1/rules`, against a server in this process."""

import asyncio
import csv
import io
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import ClientPayloadError, web
from aiohttp.test_utils import TestClient, TestServer

from nextpage import Model
from nextpage.predict.listing import rules as rule_listing
from nextpage.web.common.responses import handle_errors
from nextpage.web.operator import rule_routes


def learn_model(page_prefix, session_count):
    sessions = np.random.default_rng(1).integers(0, 30, (session_count, 8)).tolist()
    return Model().learn([[f"{page_prefix}{page}" for page in session] for session in sessions])


@pytest.fixture(scope="module")
def model():
    return learn_model("/é-", 60)


@pytest.fixture(scope="module")
def large_model():
    """Its export, about 60 MB, exceeds the socket buffers."""
    return learn_model("/news" * 200 + "/page-", 600)


def run_with_client(model, send_requests):
    async def run_server():
        app = web.Application(middlewares=[handle_errors])
        app.add_routes(
            rule_routes.RuleRoutes(SimpleNamespace(predictor=model._get_predictor())).build_routes()
        )
        async with TestClient(TestServer(app)) as client:
            await send_requests(client)

    asyncio.run(run_server())


@pytest.mark.parametrize(
    "filters",
    [{}, {"kind": "recent", "sort": "lift"}, {"kind": "boolean", "max_size": 2}, {"search": "-1"}],
    ids=str,
)
def test_pages_concatenate_to_the_export_and_share_its_total(model, filters):
    expected = model.rules(**filters)
    assert len(expected) > 300

    async def send_requests(client):
        async def fetch_rules(**parameters):
            response = await client.get("/v1/rules", params=filters | parameters)
            assert response.headers["X-Total-Count"] == str(len(expected))
            return await (response.text("utf-8-sig") if "format" in parameters else response.json())

        assert await fetch_rules(limit=0) == expected
        assert await fetch_rules(limit=0, offset=7) == expected[7:]
        assert await fetch_rules(limit=0, offset=10**30) == await fetch_rules(offset=10**30) == []
        pages = [await fetch_rules(limit=97, offset=offset) for offset in range(0, len(expected), 97)]
        assert [rule for page in pages for rule in page] == expected
        rows = list(csv.DictReader(io.StringIO(await fetch_rules(limit=0, format="csv"))))
        assert [(row["consequent"], float(row["lift"]), row.get("start", "")) for row in rows] == [
            (*rule["consequent"], rule["lift"], str(rule.get("start", ""))) for rule in expected
        ]

    run_with_client(model, send_requests)


def test_filter_that_matches_nothing_gives_an_empty_document(model):
    async def send_requests(client):
        response = await client.get("/v1/rules?limit=0&search=absent")
        assert (await response.json(), response.headers["X-Total-Count"]) == ([], "0")
        response = await client.get("/v1/rules?limit=0&search=absent&format=csv")
        assert await response.text() == "\ufeffantecedent,consequent,count,support,confidence,lift,start\n"

    run_with_client(model, send_requests)


def test_unread_export_is_not_decoded_and_blocks_no_page(large_model, monkeypatch):
    decode_rules, decoded_counts = rule_listing._decode_rules, []

    def count_and_decode(rules, *arguments):
        decoded_counts.append(len(rules))
        return decode_rules(rules, *arguments)

    monkeypatch.setattr(rule_listing, "_decode_rules", count_and_decode)
    monkeypatch.setattr(rule_routes, "MAX_QUEUED_EXPORTS", 0)

    async def send_requests(client):
        exports = [await client.get("/v1/rules?limit=0") for _ in range(rule_routes.MAX_ACTIVE_EXPORTS)]
        for _ in range(100):
            assert len(await (await client.get("/v1/rules?limit=3")).json()) == 3
        refusal = await client.get("/v1/rules?limit=0")
        assert (refusal.status, "2 exports" in await refusal.text()) == (503, True)
        assert sum(decoded_counts) < int(exports[0].headers["X-Total-Count"])
        for export in exports:
            export.close()

    run_with_client(large_model, send_requests)


def test_stalled_export_is_aborted_and_its_slot_is_reused(large_model, monkeypatch):
    monkeypatch.setattr(rule_routes, "WRITE_TIMEOUT_S", 0.2)
    monkeypatch.setattr(rule_routes, "MAX_ACTIVE_EXPORTS", 1)

    async def send_requests(client):
        stalled_export = await client.get("/v1/rules?limit=0&format=csv")
        assert await (await client.get("/v1/rules?limit=0&search=absent")).json() == []
        with pytest.raises(ClientPayloadError):
            await stalled_export.read()

    run_with_client(large_model, send_requests)
