"""Options that control reordering and sessionization."""

from pydantic import Field

from nextpage.config.traffic_options import TrafficOptions

_YEAR_S = 365 * 86400


class SessionOptions(TrafficOptions):
    """How page views are put in order and become sessions."""

    window: float = Field(10, ge=0.001, le=_YEAR_S, description="Seconds of event time in a chunk.")
    lateness: float = Field(5, ge=0, le=_YEAR_S, description="Seconds to wait for out-of-order events.")
    session_gap: float = Field(1800, ge=0.001, le=_YEAR_S, description="A longer pause starts a new session.")
