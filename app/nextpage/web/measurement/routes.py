"""The `/v1/prefetch` route of the operator port."""

from aiohttp import web

from nextpage.web.common.responses import build_json_response
from nextpage.web.measurement.recorder import MeasurementRecorder

MEASUREMENT_RECORDER = web.AppKey("measurement_recorder", MeasurementRecorder)


async def handle_prefetch_report(request: web.Request) -> web.Response:
    return build_json_response(await request.app[MEASUREMENT_RECORDER].get_report())
