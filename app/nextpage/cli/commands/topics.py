"""`nextpage topics`."""

from nextpage.cli.output import JsonFlag, print_json, print_table


def run_command(json: JsonFlag = False) -> None:
    """List the topics, consumer groups and ACL permissions that the service needs, without connecting."""
    from nextpage.config.settings import load_settings
    from nextpage.storage.redis.connection import build_acl_rule
    from nextpage.stream.topics import GROUP_ACL_OPERATIONS, Topics

    settings = load_settings()
    topics, redis_acl = Topics(settings), build_acl_rule(settings)
    if json:
        topic_rows = [
            {
                "name": topic.name,
                "purpose": topic.purpose,
                "partitions": topic.partition_count,
                "configs": topic.configs,
                "rights": topic.acl_operations,
            }
            for topic in topics.all
        ]
        group_rows = [{"name": name, "rights": GROUP_ACL_OPERATIONS} for name in topics.groups.values()]
        print_json({"topics": topic_rows, "groups": group_rows, "redis_acl": redis_acl})
        return
    rows = [
        (
            topic.name,
            topic.partition_count,
            ", ".join(topic.acl_operations),
            topic.purpose,
            " ".join(f"{name}={value}" for name, value in topic.configs.items()),
        )
        for topic in topics.all
    ]
    print_table(["topic", "partitions", "permissions", "content", "configuration"], rows)
    print()
    print_table(
        ["group", "permissions"], [(name, ", ".join(GROUP_ACL_OPERATIONS)) for name in topics.groups.values()]
    )
    print(
        f"\n{topics.clicks.name}, {topics.meta.name} and {topics.pages.name} must have one partition. "
        "Faust needs no topic of its own."
    )
    print(f"A worker creates missing topics if its ACLs allow it.\n\nRedis ACL: {redis_acl}")
