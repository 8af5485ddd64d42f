"""Learns from a site's clickstream, in real time, which page each visitor opens next."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nextpage.client import Client
    from nextpage.errors import NextpageError
    from nextpage.evaluation.api import evaluate
    from nextpage.model import Model
    from nextpage.predict.query import Answer, Prediction
    from nextpage.urls.page_normalizer import page_key

__all__ = ["Answer", "Client", "Model", "NextpageError", "Prediction", "evaluate", "page_key"]

# Exports are imported lazily, so that `nextpage --help` imports neither numpy nor Redis.
_EXPORT_MODULES = {
    "Answer": "predict.query",
    "Client": "client",
    "Model": "model",
    "NextpageError": "errors",
    "Prediction": "predict.query",
    "evaluate": "evaluation.api",
    "page_key": "urls.page_normalizer",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'nextpage' has no attribute {name!r}")
    return getattr(import_module(f"nextpage.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
