"""The rules of `hide`, `unhide` and `forget`, which `worker` and `serve` share."""

from nextpage.choices import Action
from nextpage.errors import NextpageError
from nextpage.learning.reorder_buffer import ReorderBuffer
from nextpage.sessions.page_mask_cache import PageMaskCache
from nextpage.sessions.page_vocabulary import PageVocabulary
from nextpage.sessions.paths import UNKNOWN_PAGE
from nextpage.urls.patterns import PagePatterns


def edit_hidden_patterns(hidden_patterns: tuple[str, ...], action: Action, pattern: str) -> tuple[str, ...]:
    """Return the sorted patterns after the action. Raises `NextpageError` to unhide one that is not hidden."""
    if action == "unhide" and pattern not in hidden_patterns:
        raise NextpageError(
            f"{pattern!r} is not hidden; hidden patterns: {', '.join(hidden_patterns) or 'none'}"
        )
    patterns = {*hidden_patterns, pattern} if action == "hide" else set(hidden_patterns)
    return tuple(sorted(patterns - {pattern} if action == "unhide" else patterns))


def find_matching_pages(vocabulary: PageVocabulary, buffer: ReorderBuffer, pattern: str) -> set[str]:
    """Return the matching pages that are learned or still buffered."""
    matches_page = PagePatterns([pattern], vocabulary.default_host).matches_page
    mask = PageMaskCache(matches_page).get_mask(vocabulary.names) & vocabulary.live_mask
    new_pages = (page for page in buffer.get_pages() if vocabulary.find_page_id(page) == UNKNOWN_PAGE)
    return {*vocabulary.names[mask].tolist(), *filter(matches_page, new_pages)}
