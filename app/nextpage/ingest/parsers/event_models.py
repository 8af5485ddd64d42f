"""The pydantic model of native events."""

from collections.abc import Callable
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

_LEFT_TO_RIGHT = Field(union_mode="left_to_right")
_Identifier = Annotated[str | Annotated[int, Field(ge=-(2**63), lt=2**63)], _LEFT_TO_RIGHT]
_STRICT_CONFIG = ConfigDict(strict=True, allow_inf_nan=False, cache_strings="keys")


@with_config(_STRICT_CONFIG)
class EventColumns(TypedDict):
    """A batch of native events. Validating by column instead of by record halves the parsing time."""

    visitor: list[_Identifier]
    page: list[_Identifier]
    time: NotRequired[list[Annotated[str | float, _LEFT_TO_RIGHT] | None]]
    session: NotRequired[list[_Identifier | None]]
    user_agent: NotRequired[list[str | None]]
    witness: NotRequired[list[str | None]]
    address_hash: NotRequired[list[str | None]]
    referrer: NotRequired[list[_Identifier | None]]
    sequence: NotRequired[list[int | None]]
    new_tab: NotRequired[list[bool | None]]


validate_event_columns: Callable[[dict[str, Any]], object] = TypeAdapter(
    EventColumns
).validator.validate_python
