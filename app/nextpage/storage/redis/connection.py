"""Redis connections and error translation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.exceptions import ClusterCrossSlotError, ClusterDownError, MasterDownError, MovedError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from nextpage.config.redis_settings import SENTINEL_SCHEMES
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError, UnavailableError
from nextpage.storage.redis.sentinel_url import parse_sentinel_url

_REQUIRED_COMMANDS = """hello ping select info scan eval time multi exec mget set exists unlink expire
hget hmget hgetall hset hdel zadd zscore zrange zrem blmove lmove lrange lpush ltrim"""
_TIMEOUT_S = 5
_SENTINEL_TIMEOUT_S = 1
"""Short, because Sentinels are tried one after another."""
FAILOVER_ERRORS = (redis.ReadOnlyError, MasterDownError, redis.TimeoutError)
"""After one of these, open connections may reach a former primary, while a new one would reach its successor."""


class RedisConnection:
    """Connects lazily, and retries a command once after a dropped connection. Every method blocks."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        retry = Retry(NoBackoff(), 1, (redis.ConnectionError,))
        self.client: redis.Redis = build_client(settings, redis.Redis, redis.Sentinel, retry=retry)

    @contextmanager
    def use_client(self) -> Iterator[redis.Redis]:
        """Yield the client and translate its errors. After a failover, the next command reconnects."""
        with translate_errors(self.settings):
            try:
                yield self.client
            except FAILOVER_ERRORS:
                self.client.connection_pool.disconnect(inuse_connections=False)
                raise

    def run_script(self, script: str, keys: Sequence[str | bytes], *arguments: str | bytes | int) -> Any:
        with self.use_client() as client:
            return client.eval(script, len(keys), *keys, *arguments)

    def check_primary(self) -> None:
        """Detect a failover without a write. Raises `UnavailableError` if the server is a replica."""
        with self.use_client() as client:
            if isinstance(client.connection_pool, SentinelConnectionPool):
                # An isolated primary still accepts writes. This disconnects from it if Sentinel has replaced it.
                with suppress(MasterNotFoundError):
                    client.connection_pool.get_master_address()  # type: ignore[no-untyped-call]
            if client.info("replication").get("role") == "slave":
                raise redis.ReadOnlyError


def build_client(settings: Settings, client_class: Any, sentinel_class: Any, **options: Any) -> Any:
    """Return a `client_class`, synchronous or asynchronous, for the server or the Sentinels in `settings.redis`."""
    url, options = settings.redis.get_secret_value(), _build_timeout_options(_TIMEOUT_S) | options
    try:
        if url.startswith(SENTINEL_SCHEMES):
            parsed = parse_sentinel_url(url)
            sentinel_options = _build_timeout_options(_SENTINEL_TIMEOUT_S) | parsed.sentinel_options
            sentinel = sentinel_class(parsed.addresses, sentinel_kwargs=sentinel_options)
            client = sentinel.master_for(
                parsed.primary_name, client_class, **options | parsed.primary_options
            )
        else:
            client = client_class.from_url(url, **options)
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # Validates the options without connecting.
    except TypeError, redis.RedisError:
        raise NextpageError(
            "NEXTPAGE_REDIS has an unsupported URL option; for TLS, begin it with rediss://"
        ) from None
    except NextpageError:
        raise
    except ValueError:
        raise NextpageError(
            "NEXTPAGE_REDIS is not a valid URL: percent-encode special characters in the password"
        ) from None
    return client


def _build_timeout_options(timeout_s: float) -> dict[str, Any]:
    return {"socket_timeout": timeout_s, "socket_connect_timeout": timeout_s}


def build_acl_rule(settings: Settings) -> str:
    """Return the minimal ACL rule for the service's Redis user."""
    return f"~{settings.namespace}:* " + " ".join(f"+{command}" for command in _REQUIRED_COMMANDS.split())


def check_server(connection: RedisConnection) -> None:
    """Raise `NextpageError` if the server is a Redis Cluster node or a Sentinel, or may evict the model.

    A `volatile-*` policy is safe, because no key of the model has an expiry.
    """
    with connection.use_client() as client:
        info, settings = client.info(), connection.settings
    if info.get("cluster_enabled"):
        raise _build_cluster_error(settings)
    if "sentinel_masters" in info:
        raise NextpageError(
            f"{_format_location(settings)} is a Sentinel: set NEXTPAGE_REDIS to redis+sentinel://HOST:PORT/NAME"
        )
    policy = info.get("maxmemory_policy", "noeviction")
    if info.get("maxmemory") and policy != "noeviction" and not policy.startswith("volatile-"):
        raise NextpageError(
            f"Redis evicts keys that have no expiry ({policy}), which would lose the model: "
            "set its maxmemory-policy to noeviction or volatile-lru"
        )


@contextmanager
def translate_errors(settings: Settings) -> Iterator[None]:
    """Translate redis-py's exceptions to one-line errors.

    Authentication, permission, certificate and cluster errors raise `NextpageError`, which is fatal.
    All others raise `UnavailableError`, which callers retry.
    """
    try:
        yield
    except redis.RedisError as error:
        raise _translate_error(error, settings) from None


def _translate_error(error: redis.RedisError, settings: Settings) -> NextpageError:
    location = _format_location(settings)
    match error:
        case redis.AuthenticationError():
            return NextpageError(f"{location} refused the credentials: check the password in NEXTPAGE_REDIS")
        case redis.exceptions.NoPermissionError():
            return NextpageError(
                f"{location} denied a command: grant the ACL permissions that `nextpage topics` lists"
            )
        case _ if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return NextpageError(
                f"{location} has a certificate that is not trusted: add ?ssl_ca_certs=FILE to NEXTPAGE_REDIS"
            )
        case redis.ReadOnlyError() | MasterDownError():
            return UnavailableError(
                f"{location} is a read-only replica: unless it is failing over, set NEXTPAGE_REDIS to the primary"
            )
        case MovedError() | ClusterDownError() | ClusterCrossSlotError():
            return _build_cluster_error(settings)
        case _ if "in cluster mode" in str(error):  # The reply to SELECT.
            return _build_cluster_error(settings)
        case redis.OutOfMemoryError():
            return UnavailableError(f"{location} is out of memory: raise its maxmemory")
        case MasterNotFoundError():
            return UnavailableError(
                f"{location} cannot be reached, because no Sentinel reports that primary: "
                "check its name and sentinel_password in NEXTPAGE_REDIS"
            )
        case redis.ConnectionError() | redis.TimeoutError():
            return UnavailableError(f"{location} cannot be reached: start it, or set NEXTPAGE_REDIS")
        case _:
            return UnavailableError(f"{location} returned an error: {str(error)[-200:]}")


def _build_cluster_error(settings: Settings) -> NextpageError:
    return NextpageError(
        f"{_format_location(settings)} is a Redis Cluster node, which is not supported: "
        "use a server with cluster mode disabled, or Redis Sentinel"
    )


def _format_location(settings: Settings) -> str:
    """Name the server without the URL's credentials and parameters."""
    return f"Redis at {settings.redis.get_secret_value().split('//')[1].split('?')[0].rpartition('@')[2]}"
