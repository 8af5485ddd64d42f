"""Redis servers as managed services configure them: eviction policies, cluster mode, replicas and Sentinel URLs."""

import os

import pytest
import redis

from deploy.local.services import find_free_port
from nextpage.errors import NextpageError, UnavailableError
from nextpage.storage.redis.checkpoint_store import CheckpointStore
from nextpage.storage.redis.sentinel_url import parse_sentinel_url
from tests.chaos.proxy import Proxy
from tests.storage.test_checkpoint_store import build_learner, commit_learner, load_all_frames
from tests.support.comparison import build_settings, compute_digests


def create_store(url):
    return CheckpointStore(build_settings({"NEXTPAGE_REDIS": url}))


@pytest.mark.parametrize("policy", ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"])
def test_model_survives_eviction_of_volatile_keys(start_redis, policy):
    store = create_store(
        start_redis("--maxmemory", "8mb", "--maxmemory-policy", policy, "--appendonly", "no").url
    )
    store.check_server()
    write_blob, learner, checkpoint = store.blobs.write_blob, None, None

    def write_blob_and_fill_cache(name, content):
        """Replace every volatile key, between the write of a blob and its publication."""
        write_blob(name, content)
        for _ in range(16):
            store.redis.set(os.urandom(8), bytes(400_000), ex=86400)

    store.blobs.write_blob = write_blob_and_fill_cache
    for _ in range(2):
        learner = build_learner(store, 300, learner=learner)
        checkpoint = commit_learner(store, learner, checkpoint)
    assert store.redis.info("stats")["evicted_keys"] > 100
    assert compute_digests(load_all_frames(store).take_snapshot()) == compute_digests(learner.take_snapshot())


def test_cluster_node_is_refused_by_name(start_redis):
    url = start_redis("--cluster-enabled", "yes", "--cluster-port", find_free_port()).url
    for call in (
        create_store(url).check_server,
        create_store(url).get_token,
        create_store(f"{url}/1").get_token,
    ):
        with pytest.raises(NextpageError, match="is a Redis Cluster node") as error:
            call()
        assert not isinstance(error.value, UnavailableError)


@pytest.mark.parametrize("has_write", [True, False])
def test_connection_to_demoted_primary_is_replaced(start_redis, has_write):
    old_primary, new_primary, port = start_redis(), start_redis(), find_free_port()
    proxy, store = Proxy(port, old_primary.port), create_store(f"redis://127.0.0.1:{port}")
    learner = build_learner(store, 10)
    call = (lambda: commit_learner(store, learner)) if has_write else store.connection.check_primary
    try:
        call()
        redis.Redis(port=old_primary.port).replicaof("127.0.0.1", new_primary.port)
        proxy.target_port = new_primary.port
        with pytest.raises(UnavailableError, match="is a read-only replica"):
            call()
        call()
        assert store.redis.info("server")["tcp_port"] == new_primary.port
    finally:
        proxy.close()


def test_sentinel_url_separates_credentials_and_shares_tls_options():
    url = "rediss+sentinel://app:p%40ss@a,[::1]:2/main/3?sentinel_password=s%2F&ssl_ca_certs=ca.pem"
    tls_options = {"ssl": True, "ssl_ca_certs": "ca.pem"}
    assert parse_sentinel_url(url) == (
        [("a", 26379), ("::1", 2)],
        "main",
        {"username": "app", "password": "p@ss", "db": 3, **tls_options},
        {"username": None, "password": "s/", **tls_options},
    )
    create_store(url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis+sentinel://127.0.0.1:1", "needs the Sentinel hosts and the primary's name"),
        ("redis+sentinel:///main", "needs the Sentinel hosts and the primary's name"),
        ("redis+sentinel://127.0.0.1:port/main", "not a valid URL"),
        ("redis+sentinel://127.0.0.1:1/main?colour=red", "unsupported URL option"),
    ],
)
def test_invalid_sentinel_url_is_refused(url, message):
    with pytest.raises(NextpageError, match=message):
        create_store(url)


@pytest.mark.parametrize(
    "url", ["redis+sentinel://:hunter2@{}/main?sentinel_password=a@hunter2", "redis://{}?password=a@hunter2"]
)
def test_connection_error_has_no_password(url):
    with pytest.raises(UnavailableError, match=r"Redis at 127\.0\.0\.1:.* cannot be reached") as error:
        create_store(url.format(f"127.0.0.1:{find_free_port()}")).get_token()
    assert "hunter2" not in str(error.value)
