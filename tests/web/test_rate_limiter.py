from nextpage.web.public.rate_limiter import RateLimiter


def count_allowed(limiter, client, now, attempt_count=1000):
    return sum(limiter.try_acquire(client, now) for _ in range(attempt_count))


def test_burst_is_allowed_then_the_steady_rate():
    limiter = RateLimiter(4)
    assert [count_allowed(limiter, "a", now) for now in (100, 101, 103, 1000)] == [20, 4, 8, 20]
    assert count_allowed(limiter, "b", 1000) == 20


def test_rate_below_one_request_per_burst_still_allows_requests():
    limiter = RateLimiter(1 / 16)
    assert [count_allowed(limiter, "a", now) for now in (100, 110, 116)] == [1, 0, 1]


def test_many_clients_neither_exceed_capacity_nor_evict_a_limited_client():
    limiter = RateLimiter(4, capacity=100)
    count_allowed(limiter, "flooder", 100)
    for index in range(10_000):
        assert limiter.try_acquire(str(index), 100)
        assert not limiter.try_acquire("flooder", 100)
    assert len(limiter) == 100
