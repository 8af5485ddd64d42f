"""The one order of precedence between the options that a user sets and those that a model stores.

1. The fixed options of the model, which shaped its counts.
2. Options that are set explicitly: an argument or a flag, then the environment, then `.env`.
3. For a reader, the options of the learner that wrote the model.
4. The options that `nextpage export` or `Model.save` saved with the model.
5. The defaults.

A learner skips step 3, so that unsetting a variable and restarting restores its default.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict

from nextpage.config.options import Options
from nextpage.errors import NextpageError
from nextpage.storage.format.state import FixedOptions, ModelState


def resolve_options[O: Options](
    explicit: O, model: ModelState | None, writer_options: Mapping[str, Any] | None = None
) -> O:
    """Return `explicit`, completed by the stored options in the order above."""
    if model is None:
        return explicit
    stored = {**model.saved.options, **(writer_options or {})}
    inherited = stored.keys() & Options.model_fields.keys() - explicit.model_fields_set
    values = {name: stored[name] for name in inherited} | asdict(model.fixed_options)
    validated = Options(**values)
    return explicit.model_copy(update={name: getattr(validated, name) for name in values})


def check_fixed_options(explicit: Options, model: ModelState | None) -> None:
    """Raise `NextpageError` if a learner is told to use other fixed options than `model` was learned with."""
    for name, stored in asdict(model.fixed_options).items() if model else ():
        if name in explicit.model_fields_set and getattr(explicit, name) != stored:
            raise NextpageError(
                f"NEXTPAGE_{name.upper()} is {getattr(explicit, name):g}, but the stored model was learned with "
                f"{stored:g}: set it back, or start a new model"
            )


def get_fixed_options(options: Options) -> FixedOptions:
    return FixedOptions(options.session_gap, options.record_length, options.half_life)


def dump_explicit_options(options: Options) -> dict[str, Any]:
    """Return the model options that are set, as JSON values. Server settings are left out."""
    return options.model_dump(mode="json", include=set(Options.model_fields), exclude_unset=True)
