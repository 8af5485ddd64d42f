"""The topics, consumer groups and ACL operations of a namespace."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import get_args

from nextpage.choices import Role
from nextpage.config.settings import Settings
from nextpage.errors import NextpageError

ROLES: tuple[Role, ...] = get_args(Role)
GROUP_ACL_OPERATIONS = ("Read",)
MIN_MESSAGE_BYTES = 1_000_000
"""The least `max.message.bytes` that fits every event batch, rejected record and answer."""


@dataclass(frozen=True)
class Topic:
    name: str
    purpose: str
    partition_count: int | None
    """The count to create the topic with, or None for a topic that the user owns."""
    configs: dict[str, str] = field(default_factory=dict)
    acl_operations: tuple[str, ...] = ("Read", "Write", "Describe", "DescribeConfigs")
    is_ordered: bool = False
    """Whether its readers need a total order, and so exactly one partition."""
    allows_compaction: bool = False
    """Whether any `cleanup.policy` is safe, instead of only the one in `configs`."""
    min_message_bytes: int = 0

    def check_partition_count(self, partition_count: int) -> None:
        if self.is_ordered and partition_count > 1:
            raise NextpageError(
                f"the topic {self.name} has {partition_count} partitions: recreate it with exactly one"
            )

    def check_configs(self, configs: Mapping[str, str | None]) -> None:
        """Raise if the existing topic's `configs` would lose or block records."""
        expected_policy = self.configs["cleanup.policy"]
        policy = configs.get("cleanup.policy") or expected_policy
        if not self.allows_compaction and set(policy.lower().replace(",", " ").split()) != {expected_policy}:
            raise NextpageError(
                f"the topic {self.name} has cleanup.policy={policy}, which loses records: "
                f"set cleanup.policy={expected_policy}"
            )
        max_bytes = int(configs.get("max.message.bytes") or self.min_message_bytes)
        if max_bytes < self.min_message_bytes:
            raise NextpageError(
                f"the topic {self.name} has max.message.bytes={max_bytes}, which blocks large records: "
                f"set it to at least {self.min_message_bytes}"
            )


class Topics:
    def __init__(self, settings: Settings) -> None:
        prefix, partition_count = settings.namespace, settings.partitions
        retention_ms = round(settings.retention * 1000)
        # Kafka deletes whole segments, so a low-volume topic must roll them for its retention to apply.
        retention_configs = {
            "cleanup.policy": "delete",
            "retention.ms": str(retention_ms),
            "segment.ms": str(retention_ms // 7),
        }
        compaction_configs = {"cleanup.policy": "compact", "segment.ms": "3600000"}
        write_operations = ("Write", "Describe", "DescribeConfigs")
        self.events = Topic(f"{prefix}.events", "page views, as sent", partition_count, retention_configs)
        self.clicks = Topic(
            f"{prefix}.clicks",
            "validated event batches, for the learner",
            1,
            retention_configs,
            is_ordered=True,
            min_message_bytes=MIN_MESSAGE_BYTES,
        )
        self.rejected = Topic(
            f"{prefix}.rejected",
            "unreadable records",
            1,
            retention_configs,
            write_operations,
            min_message_bytes=MIN_MESSAGE_BYTES,
        )
        self.queries = Topic(
            f"{prefix}.queries",
            "queries",
            partition_count,
            retention_configs,
            ("Read", "Describe", "DescribeConfigs"),
            allows_compaction=True,
        )
        self.predictions = Topic(
            f"{prefix}.predictions",
            "answers, keyed by id",
            partition_count,
            retention_configs,
            write_operations,
            min_message_bytes=MIN_MESSAGE_BYTES,
        )
        self.meta = Topic(
            f"{prefix}.meta",
            "the salt, hidden pages and replay positions",
            1,
            compaction_configs,
            is_ordered=True,
        )
        self.pages = Topic(f"{prefix}.pages", "the page catalog", 1, compaction_configs, is_ordered=True)
        other_topics = [self.clicks, self.rejected, self.queries, self.predictions, self.meta, self.pages]
        for topic in other_topics:
            if topic.name in settings.topic:
                raise NextpageError(
                    f"NEXTPAGE_TOPIC: {topic.name} holds {topic.purpose}, so it cannot be a source"
                )
        source_topics = [self.events] + [
            Topic(name, "your page views", None, acl_operations=("Read", "Describe"))
            for name in settings.topic
            if name != self.events.name
        ]
        self.source_names = [topic.name for topic in source_topics]
        self.all = [*source_topics, *other_topics]
        self.required = [topic for topic in self.all if topic is not self.pages]
        """A worker starts without the others, since a deployment from before the catalog has no ACL for it."""
        self.groups = {role: f"{prefix}.{role}" for role in ROLES}


def format_source_name(topic: str, partition: int) -> str:
    return f"{topic}/{partition}"
