from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpage.ingest.dates import AMBIGUOUS_TIME, INVALID_TIME, MISSING_TIME
from nextpage.ingest.times import infer_date_order, parse_time, parse_times

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EXPECTED_TIME = 1800457500_000000  # 2027-01-20T15:05:00Z

EQUIVALENT_TIMESTAMPS = [
    *["2027-01-20T15:05:00Z", "2027-01-20 15:05", "2027-01-20t16:05:00,000+01", "2027/1/20 15:05:00 UTC"],
    *[
        "2027-01-20 15:05:00.000000000 +0000 UTC",
        "20/Jan/2027:10:05:00 -0500",
        "20.01.2027 15:05",
        "20270120150500",
    ],
    *[
        "20/01/27 15:05",
        "1/20/2027 3:05:00 PM",
        "Jan 20, 2027, 3:05\u202fpm",
        "Wed, 20 Jan 2027 15:05:00 GMT",
    ],
    *["Wed Jan 20 2027 16:05:00 GMT+0100 (CET)", "20-JAN-27 15:05", "20270120T150500Z", " 1800457500 "],
    *[
        "1800457500000",
        "1800457500.0",
        "1,800,457,500",
        1800457500,
        1800457500.0,
        1800457500000,
        EXPECTED_TIME,
    ],
    EXPECTED_TIME * 1000,
]


@pytest.mark.parametrize("value", EQUIVALENT_TIMESTAMPS)
def test_every_format_parses_to_the_same_time(value):
    assert parse_time(value) == EXPECTED_TIME
    assert parse_times([value] * 30).tolist() == [EXPECTED_TIME] * 30


@pytest.mark.parametrize(
    "value",
    [
        *[
            "",
            "soon",
            "2027-02-29",
            "2027-13-01",
            "2027-01-01T24:00",
            "0001-01-01T00:00:00Z",
            "15:05",
            "1.8E+12",
        ],
        *["2027-01-20 15:05 EST", "٢٠٢٧-01-20", -1, float("nan"), float("inf"), 10**400, True, [], {}],
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_timestamp_is_rejected(value):
    assert set(parse_times([value] * 30).tolist()) == {parse_time(value)} == {INVALID_TIME}


def test_date_order_resolves_ambiguous_dates():
    assert parse_time("01/02/2027") == AMBIGUOUS_TIME
    assert parse_time("01/02/2027", "dmy") == parse_time("01.02.2027") == parse_time("2027-02-01")
    assert parse_time("01/02/2027", "mdy") == parse_time("2027-01-02")
    assert parse_time("13/02/2027", "mdy") == INVALID_TIME
    assert infer_date_order(["01/02/2027", "13/02/2027"]) == "dmy"
    assert infer_date_order(["01/02/2027"]) is infer_date_order(["13/02/2027", "02/13/2027"]) is None
    assert parse_time(None) == MISSING_TIME


@given(
    st.lists(st.datetimes(datetime(1970, 1, 3), datetime(9999, 1, 1)), min_size=1, max_size=20),
    st.integers(-14 * 60, 14 * 60),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f%z", "%d/%b/%Y:%H:%M:%S.%f %z", "%m/%d/%Y %I:%M:%S.%f %p %z"]),
)
def test_parsed_times_agree_with_datetime(datetimes, offset_minutes, time_format):
    datetimes = [
        value.replace(tzinfo=timezone(timedelta(minutes=offset_minutes))) for value in datetimes
    ] * 24
    expected = [(value - EPOCH) // timedelta(microseconds=1) for value in datetimes]
    assert parse_times([value.strftime(time_format) for value in datetimes], "mdy").tolist() == expected


@given(
    st.lists(
        st.sampled_from([*EQUIVALENT_TIMESTAMPS, None, "?", "20270120", "12.5"]), min_size=1, max_size=4
    ),
    st.randoms(use_true_random=True),
)
def test_vectorized_parsing_matches_scalar_parsing(templates, random):
    def corrupt_value(value):
        if not isinstance(value, str):
            return value
        return "".join(random.choice("0123456789:é") if random.random() < 0.06 else char for char in value)

    values = [corrupt_value(random.choice(templates)) for _ in range(150)]
    assert parse_times(values).tolist() == [parse_time(value) for value in values]
