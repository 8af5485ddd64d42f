"""Edits the pages and the catalog in the state file of `serve`, whether or not that is running.

Only the holder of the lock writes the file. Another process leaves it a request in a directory beside the file.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args

import orjson
from filelock import Timeout
from msgspec.structs import replace

from nextpage.catalog.record import CatalogRecord
from nextpage.choices import Action
from nextpage.config.mining_options import MAX_BUDGETS
from nextpage.config.options import Options
from nextpage.config.precedence import resolve_options
from nextpage.errors import NextpageError
from nextpage.learning.pipeline import Pipeline
from nextpage.standalone.event_log import EventLog
from nextpage.standalone.recovery import replay_event_log
from nextpage.standalone.state_store import StateStore
from nextpage.storage.archive import load_archive

_RESPONSE_TIMEOUT_S = 60
_POLL_INTERVAL_S = 0.05


type RequestKind = Action | Literal["write_catalog", "delete_entries"]


class EditQueue:
    """The edit requests and responses in the directory of `store`. A response that is a string is an error."""

    def __init__(self, store: StateStore) -> None:
        self._directory = store.directory

    def add_request(self, kind: RequestKind, argument: object) -> Path:
        request_path = self._directory / f"{time.time_ns()}.request"
        _write_atomically(request_path, [kind, argument])
        return request_path

    def list_requests(self) -> list[tuple[Path, RequestKind, Any]]:
        requests = {
            path: orjson.loads(path.read_bytes()) for path in sorted(self._directory.glob("*.request"))
        }
        return [(path, kind, argument) for path, (kind, argument) in requests.items()]

    def send_response(self, request_path: Path, response: object) -> None:
        _write_atomically(request_path.with_suffix(".done"), response)
        request_path.unlink()


def apply_request(pipeline: Pipeline, kind: RequestKind, argument: Any) -> object:
    """Return the response, which JSON can encode."""
    match kind:
        case "write_catalog":
            records = [CatalogRecord(*fields) for fields in argument["records"]]
            return list(pipeline.write_catalog(records, argument["merge"]))
        case "delete_entries":
            return pipeline.delete_catalog_entries(argument)
        case _:
            return pipeline.apply_edit(kind, argument)


def edit_state(path: str | Path, action: Action, pattern: str) -> int:
    """Return the number of pages matched, once the file is saved and a running `serve` answers without them."""
    return int(send_request(Path(path), action, pattern))


def check_state_exists(path: Path) -> None:
    if not path.is_file():
        raise NextpageError(f"there is no file {path}: give the one that `nextpage serve --state` was given")


def send_request(
    path: Path,
    kind: RequestKind,
    argument: object,
    new_file_options: Options | None = None,
    extra_timeout_s: float = 0,
) -> Any:
    """Return the response once the file is saved. With `new_file_options`, a missing file is created."""
    if new_file_options is None:
        check_state_exists(path)
    store = StateStore(path)
    request_path = EditQueue(store).add_request(kind, argument)
    response_path = request_path.with_suffix(".done")
    timeout_s = _RESPONSE_TIMEOUT_S + int(extra_timeout_s)
    deadline = time.monotonic() + timeout_s
    while not response_path.exists():
        with suppress(Timeout), store.lock.acquire(_POLL_INTERVAL_S):
            if not response_path.exists():
                request_path.unlink(missing_ok=True)
                if new_file_options is not None and not store.path.exists():
                    store.save_manifest(Pipeline(new_file_options).dump_manifest())
                return _edit_file(store, kind, argument)
        if time.monotonic() > deadline:
            edit = f"{kind} {argument}" if kind in get_args(Action) else "edit the catalog"
            raise NextpageError(f"`nextpage serve` did not respond in {timeout_s} s, and will {edit} later")
    response = orjson.loads(response_path.read_bytes())
    response_path.unlink()
    if isinstance(response, str):
        raise NextpageError(response)
    return response


def _edit_file(store: StateStore, kind: RequestKind, argument: object) -> object:
    """An edit evicts nothing, since a format 1 file does not record the budgets that it was learned with."""
    manifest, model = load_archive(store.path)
    pipeline = Pipeline(resolve_options(Options(**MAX_BUDGETS), model, manifest.writer_options), manifest)
    event_log = EventLog(store.directory, model.salt)
    replay_event_log(event_log, pipeline, manifest)
    response = apply_request(pipeline, kind, argument)
    edited = pipeline.dump_manifest()
    edited_model = replace(pipeline.learner.dump_state(), saved=model.saved)
    store.save_manifest(replace(manifest, model=edited_model, stream=manifest.stream and edited.stream))
    event_log.delete_segments(event_log.rotate_segment())
    return response


def _write_atomically(path: Path, value: object) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_bytes(orjson.dumps(value))
    temporary_path.replace(path)
