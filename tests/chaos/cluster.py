"""A cluster of Kafka, Redis and three workers, with fault injection."""

import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import confluent_kafka
import orjson
import redis

from deploy.local.services import Kafka, Redis, find_free_port
from nextpage.storage.format.manifest import list_blob_names
from tests.chaos.proxy import Proxy
from tests.support.kafka_faults import FOREIGN_CLICKS_RECORDS, FOREIGN_META_RECORDS, truncate_log
from tests.support.polling import wait_until
from tests.support.workers import Worker, produce_records

FAULTS = (
    "kill_learner",
    "kill_any",
    "freeze_learner",
    "freeze_any",
    "join_and_leave",
    "restart_broker",
    "drop_connections",
    "restart_redis",
    "exhaust_redis",
    "roll_back_redis",
    "empty_redis",
    "fail_over_redis",
    "corrupt_blobs",
    "lose_clicks_tail",
    "write_foreign_records",
)
SESSION_TIMEOUT_S = 4

_DUMP_SCRIPT = """
local entries = {}
for i, key in ipairs(redis.call('KEYS', '*')) do entries[i] = {key, redis.call('DUMP', key)} end
return entries
"""
_FLIP_BIT_SCRIPT = """
if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('BITFIELD', KEYS[1], 'INCRBY', 'u1', ARGV[1], 1) end
"""


class ChaosCluster(ExitStack):
    """Each name in `FAULTS` is a method that injects the fault, and returns once the servers are available again."""

    def __init__(self, directory, rng, settings, sabotage=None):
        super().__init__()
        self.rng, self.workers, self.all_workers = rng, [], []
        self._directory, self._snapshot = directory, []
        proxy_port, broker_port, redis_proxy_port = find_free_port(), find_free_port(), find_free_port()
        broker_settings = {
            "advertised.listeners": f"PLAINTEXT://127.0.0.1:{proxy_port}",
            "group.min.session.timeout.ms": 1000,
        }
        self.kafka = Kafka(directory / "kafka", broker_port, broker_settings)
        self.proxy = Proxy(proxy_port, broker_port)
        self.callback(self.proxy.close)
        self.redis, self.redis_client = self._start_redis()
        self.redis_proxy = Proxy(redis_proxy_port, self.redis.port)
        self.callback(self.redis_proxy.close)
        self._module = f"tests.chaos.{sabotage}" if sabotage else "nextpage"
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("NEXTPAGE_")},
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "NEXTPAGE_KAFKA": f"127.0.0.1:{proxy_port}",
            "PYTHONFAULTHANDLER": "1",
            "NEXTPAGE_NAMESPACE": "chaos",
            "NEXTPAGE_REDIS": f"redis://127.0.0.1:{redis_proxy_port}",
            "NEXTPAGE_KAFKA_SESSION_TIMEOUT": str(SESSION_TIMEOUT_S),
            **settings,
        }

    def start(self):
        workers = [self._add_worker() for _ in range(3)]
        self.kafka.start()
        self.callback(self.kafka.kill)
        for worker in workers:
            worker.wait_until_ready()
        self._take_snapshot()

    def _start_redis(self):
        port = find_free_port()
        server = Redis(self._directory / f"redis-{port}", port, ["--auto-aof-rewrite-percentage", 0])
        server.start()
        self.callback(server.kill)
        return server, self.enter_context(redis.Redis(port=port))

    def check_blobs_exist(self):
        """Raise if the checkpoint refers to a blob that Redis lacks, which a later repair would conceal."""
        transaction = self.redis_client.pipeline().hget("chaos:checkpoint", "manifest").keys("chaos:blob:*")
        manifest, keys = transaction.execute()
        names = set(list_blob_names(orjson.loads(manifest or b"{}")))
        if missing_names := names - {key.decode().removeprefix("chaos:blob:") for key in keys}:
            raise LookupError(f"the checkpoint refers to {len(missing_names)} missing blobs")

    def _add_worker(self):
        worker = Worker(self.env, use_free_ports=True, module=self._module)
        self.callback(worker.kill)
        self.workers.append(worker)
        self.all_workers.append(worker)
        return worker

    def _find_learner(self):
        """Return the worker that most recently logged that it became the learner."""

        def get_last_learning_line(worker):
            return max((line for line in worker.log.splitlines() if "Learning from" in line), default="")

        return max(self.workers, key=get_last_learning_line)

    def _replace_worker(self, worker):
        worker.kill()
        self.workers.remove(worker)
        self._add_worker()

    def kill_learner(self):
        self._replace_worker(self._find_learner())

    def kill_any(self):
        self._replace_worker(self.rng.choice(self.workers))

    def _freeze_worker(self, worker):
        worker.process.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_TIMEOUT_S + 4)
        worker.process.send_signal(signal.SIGCONT)

    def freeze_learner(self):
        self._freeze_worker(self._find_learner())

    def freeze_any(self):
        self._freeze_worker(self.rng.choice(self.workers))

    def join_and_leave(self):
        self._add_worker().wait_until_ready()
        leaving_worker = self.workers.pop(self.rng.randrange(len(self.workers)))
        wait_until(lambda: leaving_worker.send_request("/healthz")[0])
        assert leaving_worker.stop() == 0, leaving_worker.log

    def restart_broker(self):
        self.rng.choice([self.kafka.kill, self.kafka.stop])()
        self.kafka.start()

    def lose_clicks_tail(self):
        """Restart the broker without the last records of `NS.clicks`, whose offsets are then used again."""
        config = {"bootstrap.servers": self.env["NEXTPAGE_KAFKA"], "group.id": "test", "log_level": 0}
        with confluent_kafka.Consumer(config) as consumer:
            _, end_offset = consumer.get_watermark_offsets(
                confluent_kafka.TopicPartition("chaos.clicks", 0), 60
            )
        self.kafka.kill()
        truncate_log(self.kafka, "chaos.clicks", 0, self.rng.randint(end_offset // 2, end_offset))
        self.kafka.start()

    def write_foreign_records(self):
        produce_records(self.env, FOREIGN_CLICKS_RECORDS, "chaos.clicks")
        produce_records(self.env, FOREIGN_META_RECORDS, "chaos.meta")

    def drop_connections(self):
        for _ in range(8):
            self.proxy.drop_connections()
            self.redis_client.client_kill_filter(_type="normal", skipme=True)
            time.sleep(self.rng.uniform(0.1, 0.5))

    def restart_redis(self):
        self.redis.kill()
        time.sleep(self.rng.uniform(0, 2))
        self.redis.start()

    def exhaust_redis(self):
        self.redis_client.config_set("maxmemory", self.redis_client.info("memory")["used_memory"] + (1 << 19))
        time.sleep(3)
        self.redis_client.config_set("maxmemory", 0)

    def _take_snapshot(self):
        self._snapshot = self.redis_client.eval(_DUMP_SCRIPT, 0)

    def maybe_take_snapshot(self):
        if self.rng.random() < 0.4:
            self._take_snapshot()

    def roll_back_redis(self):
        transaction = self.redis_client.pipeline()
        transaction.flushall()
        for key, value in self._snapshot:
            transaction.restore(key, 0, value)
        transaction.execute()
        self.redis_proxy.drop_connections()

    def empty_redis(self):
        self.redis_client.flushall()

    def fail_over_redis(self):
        """Promote a replica that lacks the last writes. Open connections stay on the old primary, now a replica."""
        old_client = self.redis_client
        server, client = self._start_redis()
        client.replicaof("127.0.0.1", self.redis.port)
        wait_until(lambda: client.info("replication")["master_link_status"] == "up")
        client.replicaof("NO", "ONE")
        time.sleep(self.rng.uniform(0, 1))
        old_client.replicaof("127.0.0.1", server.port)
        self.redis, self.redis_client, self.redis_proxy.target_port = server, client, server.port

    def corrupt_blobs(self):
        """Flip a bit in the largest blobs. Then restart one worker, or all, so that none has them in memory."""
        client = self.redis_client
        wait_until(lambda: client.exists("chaos:checkpoint"))
        restarted_workers = self.rng.choice([[self.rng.choice(self.workers)], list(self.workers)])
        for worker in restarted_workers:
            worker.kill()
        for key in sorted(client.keys("chaos:blob:*"), key=client.strlen)[-3:]:
            client.eval(_FLIP_BIT_SCRIPT, 1, key, self.rng.randrange(64))
        for worker in restarted_workers:
            self._replace_worker(worker)
