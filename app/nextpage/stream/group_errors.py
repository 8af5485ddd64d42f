"""Explains why a broker refuses to let a worker join a consumer group."""

from aiokafka import errors

from nextpage.config.settings import Settings
from nextpage.errors import NextpageError


def check_group_error(error: errors.KafkaError, group_id: str, settings: Settings) -> None:
    """Raise `NextpageError` if `error` is a refusal that a retry cannot fix."""
    fixes = {
        errors.InvalidSessionTimeoutError: f"NEXTPAGE_KAFKA_SESSION_TIMEOUT is {settings.kafka_session_timeout} s, "
        "and must be from the broker's group.min.session.timeout.ms to its group.max.session.timeout.ms",
        errors.InconsistentGroupProtocolError: "another application uses this group: change NEXTPAGE_NAMESPACE",
        errors.InvalidGroupIdError: "change NEXTPAGE_NAMESPACE",
    }
    if fix := fixes.get(type(error)):
        raise NextpageError(
            f"Kafka at {settings.kafka} refused to let this worker join the group {group_id} "
            f"({error.message}): {fix}"
        ) from None
