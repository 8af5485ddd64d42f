import asyncio
import time
from unittest import mock

import pytest

from nextpage.errors import UnavailableError
from nextpage.serving import health as health_module
from nextpage.serving.health import Health


def test_available_process_stays_ready_through_outages_until_it_stops():
    async def run_scenario():
        health = Health()
        health.register_components("redis", "kafka", "group")
        health.report_result("redis", UnavailableError("no Redis"))
        assert health.get_readiness_errors() == ["no Redis"]
        health.mark_available()
        health.report_result("redis", None)
        assert health.get_readiness_errors() == ["group is starting", "kafka is starting"]
        health.report_result("kafka", UnavailableError("no Kafka"))
        assert (health.get_readiness_errors(), health.get_errors()) == ([], ["no Kafka"])
        health.report_result("kafka", None)
        assert health.get_readiness_errors() == []
        assert health.get_component_states() == {"redis": True, "kafka": True, "group": False}
        health.is_stopping = True
        assert health.get_readiness_errors() == ["the worker is stopping"]

    asyncio.run(run_scenario())


@pytest.mark.parametrize("has_error", [True, False])
def test_attempt_that_ends_after_a_rebalance_leaves_its_component_idle(monkeypatch, has_error):
    monkeypatch.setattr(health_module, "_RETRY_DELAY_S", 0)

    async def run_scenario():
        health = Health()
        async with health.track_attempt("learn"):
            health.mark_idle("learn")
            if has_error:
                raise UnavailableError("no Redis")
        assert health.get_errors() == []
        monkeypatch.setattr(health_module, "time", mock.Mock(monotonic=lambda: time.monotonic() + 3600))
        assert not health.is_stalled()

    asyncio.run(run_scenario())
