import time


def wait_until(condition, timeout_s=60, interval_s=0.05, sleep=time.sleep):
    """Poll `condition`, and return its first truthy result. Failed assertions and connections are retried."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            result = condition()
            assert result, f"{condition} was still false after {timeout_s} s"
            return result
        except AssertionError, ConnectionError:
            if time.monotonic() > deadline:
                raise
        sleep(interval_s)
