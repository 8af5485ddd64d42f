"""`nextpage serve`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nextpage.cli.inputs import InputFiles, add_file_arguments
from nextpage.errors import NextpageError

if TYPE_CHECKING:
    from nextpage.storage.format.state import Manifest

_LOCK_TIMEOUT_S = 3


@add_file_arguments(required=False)
def run_command(
    inputs: InputFiles,
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on learning what is appended to the files, across rotation.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Keep the model here across restarts and crashes.", show_default=False
        ),
    ] = None,
    host: Annotated[str | None, typer.Option(help="The address of the operator's port.")] = None,
    port: Annotated[int | None, typer.Option(help="The operator's port, 6066 by default.")] = None,
) -> None:
    """Serve predictions and the dashboard from one process, with no Kafka and no Redis.

    It learns from the files, and from browsers once NEXTPAGE_SITE is set. One FILE may be an exported model.
    """
    import asyncio
    from contextlib import ExitStack

    from filelock import Timeout

    from nextpage.cli.progress import ResumableProgressFileSource
    from nextpage.cli.runtime import run_event_loop
    from nextpage.config.precedence import resolve_options
    from nextpage.standalone.edit_queue import EditQueue
    from nextpage.standalone.local_learner import LocalLearner
    from nextpage.standalone.local_service import LocalService
    from nextpage.standalone.state_store import StateStore
    from nextpage.web.server import serve_http

    settings = inputs.load_settings(host=host, port=port)
    if follow and not inputs.paths:
        raise NextpageError("--follow needs a FILE to follow")
    store = StateStore(state) if state else None
    with ExitStack() as stack:
        if store:
            try:
                stack.enter_context(store.lock.acquire(_LOCK_TIMEOUT_S))
            except Timeout:
                raise NextpageError(
                    f"another `nextpage serve` is using {state}: stop it, or name another file"
                ) from None
        manifest, paths = _load_initial_model(inputs.paths, state)
        learner = LocalLearner(settings, manifest, store)
        settings = resolve_options(settings, manifest.model)
        source = ResumableProgressFileSource(
            paths, settings, manifest.file_cursors, salt=learner.pipeline.learner.salt
        )
        del manifest  # It holds the file's blobs.

        async def serve_until_stopped(stop: asyncio.Event) -> None:
            service = LocalService(learner, EditQueue(store) if store else None)
            async with serve_http(service, settings, state_directory=store.directory if store else None):
                has_ended = await service.run_until_stopped(source, follow, stop)
            if not has_ended:  # Python would abort at exit, with a thread still blocked in a read.
                source.on_caught_up(failed=True)
                os._exit(0)

        run_event_loop(settings, serve_until_stopped)


def _load_initial_model(paths: list[str], state_path: Path | None) -> tuple[Manifest, list[str]]:
    """Return the state file, or else the archive among `paths`, and the paths that hold traffic."""
    from nextpage.storage.archive import is_archive, load_archive
    from nextpage.storage.format.state import Manifest

    archives = list(filter(is_archive, paths))
    if len(archives) > 1:
        raise NextpageError(f"{archives[0]} and {archives[1]} are both models: give one")
    model_path = state_path if state_path and state_path.exists() else next(iter(archives), None)
    manifest = load_archive(model_path)[0] if model_path else Manifest()
    return manifest, [path for path in paths if path not in archives]
