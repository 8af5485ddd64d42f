"""Heuristics for links that are unsafe to prefetch: actions with side effects, and personalized pages."""

import re
from urllib.parse import unquote

from nextpage.urls.canonical import HTTP_URL_PATTERN

# Names are matched after `_normalize_name`, so `log-out`, `Log_Out` and `logOut` all match `logout`.
_OBJECT_NOUNS = (
    "(?:my|all|this|from|to)?(?:account|user|profile|item|product|post|comment|message|file|entry|record|row"
    "|order|address|card|subscription|session|cache|cart|basket|bag|wishlist|favou?rites?|coupon|page|all)s?"
)
_ACTION_NAME = re.compile(
    "(?:do|user|account|customer|wp|auth|ajax|oauth|sso|saml|api)?(?:log|sign)(?:out|off)(?:all|user|now)?"
    "|endsession|abmelden|ausloggen|deconnexion|déconnexion|cerrarsesi[oó]n"
    "|(?:add|move)(?:item|product)?to(?:cart|basket|bag|wishlist|compare|favou?rites)"
    "|(?:cart|basket|bag|wishlist)(?:add|remove|update|change|clear|empty|delete)(?:item)?"
    "|checkouts?|buynow|placeorder|paynow"
    f"|(?:delete|remove|destroy|cancel|deactivate|purge|revoke)(?:{_OBJECT_NOUNS})?(?:from{_OBJECT_NOUNS})?"
    f"|(?:add|clear|empty|update|close|undo){_OBJECT_NOUNS}|{_OBJECT_NOUNS}(?:delete|remove|cancel)"
    "|(?:email|newsletter|list)?unsub(?:scribe)?(?:all|me)?|optout"
    "|(?:set|switch|change|select|toggle)(?:lang|language|locale|currency|theme|country|store)"
    "|(?:lang|language|locale|currency)switch(?:er)?"
    "|(?:force|file)?download(?:file)?|(?:up|down|un)vote|un(?:like|follow|watch|star)"
    "|markas(?:un)?read|mark(?:all)?read|impersonate|switchuser"
)
_TRAILING_VERB = re.compile(
    "add|update|clear|empty|reset|toggle|vote|like|follow|approve|reject|accept|decline|confirm|activate"
    "|enable|disable|publish|unpublish|restore|trash|export|pay|buy|redeem|del|ban|block|kill"
)
"""Verbs that denote an action only as the last of several path segments, as in `/posts/7/like`."""
_LOCALE_SWITCH_PATH = re.compile(
    r"/(?:lang|language|locale|currency)/(?:(?:set|switch|change)/)?[a-z]{2,3}(?:[-_]\w\w)?/?$"
)
_COMMAND_PARAMETER = re.compile("action|do|act|op|cmd|command|task|method|wcajax|mode")
_READ_ONLY_COMMAND = re.compile(
    "|view|show|list|read|display|index|search|browse|history|info|detail|details"
)
_STATE_CHANGING_PARAMETER = re.compile(
    "lang|language|locale|setlang|currency|store|wpnonce|nonce|add|del|vote|export|dl"
)
_ARTICLE_PREFIX = re.compile(r"/(?:wiki|tags?|topics?|categor(?:y|ies)|docs?|reference|glossary|dictionary)/")
_SCRIPT_EXTENSION = re.compile(r"\.(?:php|aspx?|ashx|jsp|do|action|cgi|pl|cfm|s?html?|js|json)$")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_PERSONAL_SEGMENT = re.compile(
    "(?:my|your|user|customer)?(?:accounts?|profile|settings|preferences|dashboard|inbox|messages|notifications"
    "|orders?|billing|invoices?|payments?|wishlist|downloads)|(?:view|my|shopping)?(?:cart|basket|bag)|my|me|(?:wp)?admin(?:istrator)?|api|o?auth2?|sso"
    "|(?:wp|user)?(?:log|sign)(?:in|on|up)|register|edit|order(?:received|status|confirmation)|thankyou"
    "|go|goto|out|away|redirect|redir|click|track|warenkorb|panier|carrito|kasse"
)
_ACTION_PATH = re.compile(
    r"special:(?:user)?logout|/(?:cart|basket)/(?:add|remove|update|change|clear|empty|\d+:\d)"
)
_ROUTING_PARAMETERS = ("route", "r", "page", "p", "title", "controller", "view")
"""Query parameters whose value may be a path, as in `/index.php?route=checkout/cart/add`."""


def is_action_url(url: str) -> bool:
    """Return whether a GET request for `url` may have a side effect, such as logging out.

    A complete path segment or query parameter must name the action, so an article about an action does
    not match. Returns False for a page name that is neither an HTTP URL nor an absolute path.

    >>> [is_action_url(url) for url in ("/account/log-out", "/b?action=delete", "/blog/how-to-delete-a-file")]
    [True, True, False]
    """
    if match := HTTP_URL_PATTERN.match(url):
        url = "/" + match[3].removeprefix("/")
    if url[:1] != "/":
        return False
    for target in url.lower().split("#", 1):
        path, _, query = target.partition("?")
        if _is_action_path(unquote(path)) or (query and _is_action_query(query)):
            return True
    return False


def is_personal_url(url: str) -> bool:
    """Return whether `url` is a redirect, or a per-visitor page whose prefetched copy would become stale.

    >>> [is_personal_url(url) for url in ("/my-account/orders", "/out/42", "/blog/my-account-of-the-trip")]
    [True, True, False]
    """
    target = match[3] if (match := HTTP_URL_PATTERN.match(url)) else url
    return any(map(_PERSONAL_SEGMENT.fullmatch, _split_segments(unquote(target.lower().partition("?")[0]))))


def _is_action_path(path: str) -> bool:
    if _ACTION_PATH.search(path) or _LOCALE_SWITCH_PATH.search(path):
        return True
    segments = _split_segments(path)
    return any(map(_ACTION_NAME.fullmatch, segments)) or (
        len(segments) > 1 and bool(_TRAILING_VERB.fullmatch(segments[-1]))
    )


def _split_segments(path: str) -> list[str]:
    """Return the normalized segments of `path`, with an article's title replaced by ""."""
    segments = [_normalize_name(segment) for segment in path.split("/") if segment]
    # The segment after a prefix such as `/wiki/` is a title, unless it is a logout.
    if prefix := _ARTICLE_PREFIX.search(path):
        title_index = sum(map(bool, path[: prefix.end()].split("/")))
        if title_index < len(segments) and segments[title_index] not in ("logout", "signout"):
            segments[title_index] = ""
    return segments


def _is_action_query(query: str) -> bool:
    for parameter in re.split("[&;]", query):
        name, _, value = (unquote(part) for part in parameter.partition("="))
        name = _normalize_name(name)
        if _ACTION_NAME.fullmatch(name) or _STATE_CHANGING_PARAMETER.fullmatch(name):
            return True
        if _COMMAND_PARAMETER.fullmatch(name):
            if not _READ_ONLY_COMMAND.fullmatch(_normalize_name(value)):
                return True
        elif name in _ROUTING_PARAMETERS and _is_action_path(value):
            return True
    return False


def _normalize_name(name: str) -> str:
    """Strip `;` parameters, a script extension and punctuation from a path segment or query token."""
    return _NON_ALPHANUMERIC.sub("", _SCRIPT_EXTENSION.sub("", name.partition(";")[0]))
