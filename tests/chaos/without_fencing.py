"""A learner that never compares its fencing token with the one in Redis. The harness must detect it."""

import math

from nextpage.cli.main import main
from nextpage.storage.redis import checkpoint_store
from nextpage.stream import agents, checkpointed_learner


def patch_attribute(module, name, transform):
    """Replace `module.name` by `transform` of its value. Raises if it is missing or stays unchanged."""
    original = getattr(module, name)
    patched = transform(original)
    assert patched != original, f"patching {module.__name__}.{name} changed nothing"
    setattr(module, name, patched)


patch_attribute(checkpointed_learner, "AUDIT_INTERVAL_S", lambda _: math.inf)
patch_attribute(checkpoint_store, "_PUBLISH_SCRIPT", lambda script: script.replace("return 0", ""))
# `agents` must be imported before the patch: it uses the interval as a poll timeout, and would crash on infinity.
assert math.isfinite(agents.AUDIT_INTERVAL_S)
main()
