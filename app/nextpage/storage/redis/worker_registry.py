"""The live workers with the predict role, in the hash `NS:workers`.

Each worker renews a lease there. They divide the precomputed predictions among themselves, and the queries that an
expired worker had claimed return to the queue. The field `generation` is random, and changes with the membership.
Each other field is a worker's ID, with the JSON of its lease `deadline`, its `write_count`, and its `synced_fence`.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from nextpage.storage.redis.checkpoint_store import CheckpointStore, StaleCheckpointError

LEASE_TIMEOUT_S = 5

# KEYS: the workers, the checkpoint and the query queue.
# ARGV: the worker's ID or '', its write count, its synced fence, the lease in milliseconds, a new generation, and
# the prefix of the lists of claimed queries. Another write count in Redis means that it has lost some writes.
_HEARTBEAT_SCRIPT = """
local time, fields, members = redis.call('TIME'), redis.call('HGETALL', KEYS[1]), {}
local now, write_count, has_changed = time[1] * 1000 + math.floor(time[2] / 1000), tonumber(ARGV[2]), false
for i = 1, #fields, 2 do
  if fields[i] ~= 'generation' then
    local is_valid, member = pcall(cjson.decode, fields[i + 1])
    members[fields[i]] = is_valid and type(member) == 'table' and member or {deadline = 0}
  end
end
if ARGV[1] ~= '' then
  has_changed = not members[ARGV[1]] or members[ARGV[1]].write_count ~= write_count
  members[ARGV[1]] = {deadline = now + ARGV[4], write_count = write_count, synced_fence = ARGV[3]}
  redis.call('HSET', KEYS[1], ARGV[1], cjson.encode(members[ARGV[1]]))
end
for id, member in pairs(members) do
  if member.deadline <= now then
    while redis.call('LMOVE', ARGV[6] .. id, KEYS[3], 'RIGHT', 'RIGHT') do end
    redis.call('HDEL', KEYS[1], id)
    members[id], has_changed = nil, true
  end
end
if has_changed then redis.call('HSET', KEYS[1], 'generation', ARGV[5]) end
local generation, epoch = redis.call('HGET', KEYS[1], 'generation'), redis.call('HGET', KEYS[2], 'epoch')
return {generation or '', epoch or '', cjson.encode(members)}
"""

# KEYS: the workers, the checkpoint, the keys to set and then the keys to delete.
# ARGV: the worker's ID or '', its write count, its fence, and the values.
_WRITE_SCRIPT = """
local generation, epoch = redis.call('HGET', KEYS[1], 'generation'), redis.call('HGET', KEYS[2], 'epoch')
if (generation or '') .. '/' .. (epoch or '') ~= ARGV[3] then return 0 end
if ARGV[1] ~= '' then
  local member = cjson.decode(redis.call('HGET', KEYS[1], ARGV[1]) or '{}')
  if member.write_count ~= tonumber(ARGV[2]) then return 0 end
  member.write_count = member.write_count + 1
  redis.call('HSET', KEYS[1], ARGV[1], cjson.encode(member))
end
for i = 3, #KEYS do
  if ARGV[i + 1] then redis.call('SET', KEYS[i], ARGV[i + 1]) else redis.call('UNLINK', KEYS[i]) end
end
return 1
"""


class Membership(NamedTuple):
    generation: str
    epoch: str
    """The `Checkpoint.epoch` in Redis."""
    synced_fences: dict[str, str]
    """For each live worker, the latest fence under which it has rewritten its whole shard."""

    @property
    def fence(self) -> str:
        """A write is accepted only while this is current."""
        return f"{self.generation}/{self.epoch}"


class WorkerRegistry:
    """One process's handle on the registry. Every method blocks.

    Without `is_member` it holds no lease, as for a command that writes the predictions while no worker runs.
    """

    def __init__(self, store: CheckpointStore, is_member: bool = True) -> None:
        self._connection, namespace = store.connection, store.settings.namespace
        self._keys = [f"{namespace}:workers", store.checkpoint_key]
        self._claimed_prefix = f"{namespace}:claimed:"
        self._write_count = 0
        self.worker_id = secrets.token_hex(8) if is_member else ""
        self.queue_key = f"{namespace}:queries"
        self.claimed_key = self._claimed_prefix + self.worker_id
        """The list of the queries that this worker has taken from the queue and not yet answered."""
        self.synced_fence = ""

    def send_heartbeat(self, lease_s: float | None = None) -> Membership:
        """Renew this worker's lease, remove the expired workers, and return those that remain."""
        lease_ms = round(1000 * (LEASE_TIMEOUT_S if lease_s is None else lease_s))
        generation, epoch, members = self._connection.run_script(
            _HEARTBEAT_SCRIPT,
            [*self._keys, self.queue_key],
            *(self.worker_id, self._write_count, self.synced_fence),
            *(lease_ms, secrets.token_hex(8), self._claimed_prefix),
        )
        fences = {worker_id: member["synced_fence"] for worker_id, member in orjson.loads(members).items()}
        return Membership(generation.decode(), epoch.decode(), fences)

    def release_lease(self) -> None:
        self.send_heartbeat(lease_s=0)

    def write_keys(
        self, fence: str, values: Mapping[bytes, bytes], deleted_keys: Sequence[bytes] = ()
    ) -> None:
        """Set and delete keys atomically, or raise `StaleCheckpointError` if `fence` is no longer current."""
        keys: list[str | bytes] = [*self._keys, *values, *deleted_keys]
        if not self._connection.run_script(
            _WRITE_SCRIPT, keys, self.worker_id, self._write_count, fence, *values.values()
        ):
            raise StaleCheckpointError
        self._write_count += 1
