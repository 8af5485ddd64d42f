"""Distinguishes a navigation from a page's other requests, by its headers or else by its path and query."""

import re
from enum import IntEnum

from nextpage.outcome import Outcome
from nextpage.urls.assets import is_asset
from nextpage.urls.canonical import HTTP_URL_PATTERN


class Evidence(IntEnum):
    """What the headers show when they do not determine an `Outcome` alone."""

    NONE = 0
    HTML = -1
    DOCUMENT = -2
    HTML_DOCUMENT = -3
    FETCH = -4


_PATH_PATTERNS = {
    Outcome.SPECULATIVE: r"^_next/data/|^page-data/|^__manifest$"
    r"|__data\.json$|_payload\.json$|[^/]*\.(?:rsc|data)$",
    Outcome.FEED: r"(?:feed|rss|atom)(?:/(?:rss2?|atom|rdf|json|podcast))?/?$|feeds/(?:posts|comments|\d+)/"
    r"|(?:feed|rss2?|atom|index|wp-rss2?|wp-atom)\.(?:xml|rdf)$|(?:feed|rss2?|atom)\.(?:php|aspx?|ashx|json)$"
    r"|[^/]*\.(?:rss|atom|ics)$|^rss/|syndication\.axd$",
    Outcome.AJAX: r"(?:admin-|wc-)?ajax[\w-]*\.(?:php|aspx|ashx)$|(?:_?ajax|xhr)/.|^ajax/?$|wp-cron\.php$"
    r"|(?:autocomplete|typeahead|search/suggest)/?$|^(?:message-bus|livewire|signalr|sockjs[\w-]*|socket\.io)/"
    r"|notifications/(?:count|poll|unread[\w-]*)/?$|customer/section/load|[^/]*\.asmx/|xmlrpc\.php$|trackback/?$"
    r"|^(?:_blazor|_serverfn|__webpack_hmr)(?:/|$)|recommendations/products$",
    Outcome.BEACON: r"(?:matomo|piwik|beacon|pixel)\.php$|^(?:[gjr]/)?collect$|^(?:beacon|ping|csp-report)$"
    r"|^(?:cdn-cgi/(?:rum|beacon)|_vercel/(?:speed-)?insights|actuator/)|(?:heartbeat|keep-?alive)(?:\.php)?$"
    r"|(?:healthz|readyz|livez|_health|health_?check|server-status|nginx_status)$",
    Outcome.API: r"^(?:index\.php/)?(?:_?api|jsonapi|rpc|trpc|odata)/(?!$|(?:docs?|reference|guides?)(?:/|$))"
    r"|(?<!docs/)(?:api|rest)/(?:\w+/)?v\d|wp-json(?:/|$)|^ocs/v\d|(?:graphql|oembed|api\.php)$|remote\.php/"
    r"|^v1/(?:predict|events)$|^(?:index\.php/)?csrftoken$|^status\.php$",
    Outcome.EMBED: r"(?<=./)embed/?$",
    Outcome.ASSET: r"wp-(?:content|includes)/|^(?:build/_assets|_nuxt|_astro|_ipx|_static|_app/immutable|_vercel)/"
    r"|^_image/?$"
    r"|rails/active_storage/|core/preview$|^(?:apple-app-site-association|wpad\.dat)$"
    r"|^(?:index\.php/)?avatar/|[^/]*\.(?:axd|(?:css|js|png|jpg|gif)\.php)$"
    r"|(?:load(?:-scripts|-styles)?|(?:tim|php)?thumb(?:nail)?|(?:get_?)?(?:image|img)|avatar|captcha|css|js"
    r"|styles?|javascript|requirejs|yui_combo|font|pluginfile|resize|minify)\.(?:php|ashx)(?:/|$)|captcha$",
}
"""Each alternative matches from the start of a path segment. The path has no leading slash."""
_QUERY_PATTERNS = {
    Outcome.SPECULATIVE: r"_rsc(?:=|&|$)|_data=(?:root|routes)",
    Outcome.FEED: r"(?:feed|flav|format|type|output|alt)=(?:comments-)?(?:rss|atom|rdf)[\d.]*(?:&|$)|format=feed",
    Outcome.AJAX: r"(?:relatedposts|(?:wc-|is_?|_)?ajax|xhr)(?:=(?!0|false)|&|$)|infinity=scrolling"
    r"|_wrapper_format=|(?:callback|jsonp)=(?:jquery|jsonp)|option=com_ajax",
    Outcome.API: r"(?:rest_route|wc-api)=|(?:_?format|output|alt)=jsonp?(?:&|$)",
    Outcome.EMBED: r"embed=true",
    Outcome.ASSET: r"(?:custom-css|sccss)=|ctype=text(?:/|%2f)(?:css|javascript)"
    r"|(?:src|file|f|avatar)=[^&]{1,500}\.(?:css|js|png|jpe?g|gif|webp|svg)(?:&|$)",
}
"""Each alternative matches from the start of a query parameter."""
_MAX_CLASSIFIED_CHARS = 2048
_is_article_path = re.compile(r"\.s?html?$|/(?:tags?|categor(?:y|ies)|topics?|wiki|docs?)/[^/]+/?$").search
"""Matches a page that may be about a term of `_PATH_PATTERNS`, such as `/tag/rss/`."""

_OUTCOME_BY_DESTINATION = {
    **dict.fromkeys(("iframe", "frame", "fencedframe", "embed", "object"), Outcome.EMBED),
    **dict.fromkeys(("report", "webidentity"), Outcome.BEACON),
    **dict.fromkeys(
        ("image", "script", "style", "font", "audio", "video", "track", "manifest", "json", "xslt", "worker",
         "sharedworker", "serviceworker", "audioworklet", "paintworklet", "speculationrules"),
        Outcome.ASSET,
    ),
}  # fmt: skip
FETCH_DESTINATIONS = frozenset({"document", "empty", *_OUTCOME_BY_DESTINATION})
"""The values of the Sec-Fetch-Dest header."""
MEDIA_TYPE_PATTERN = re.compile(r"(?:text|application|image|font|audio|video|binary|model)/[\w.+-]+")
_PATH_OUTCOMES_SERVED_AS_HTML = frozenset({Outcome.AJAX, Outcome.BEACON, Outcome.EMBED, Outcome.SPECULATIVE})


def _compile_rules(patterns: dict[Outcome, str], separator: str) -> re.Pattern[str]:
    """Join `patterns` after a literal `separator`, which the regex engine finds quickly. `^` is the first one."""
    groups = (f"(?P<{outcome.name}>{pattern})" for outcome, pattern in patterns.items())
    return re.compile(
        f"{separator}(?:{'|'.join(groups).replace('|^', '|(?<=^.)').replace('>^', '>(?<=^.)')})"
    )


_search_path = _compile_rules(_PATH_PATTERNS, "/").search
_search_query = _compile_rules(_QUERY_PATTERNS, "&").search


def classify_target(target: str) -> int:
    """Return the `Outcome` value that the path and query of a request target imply."""
    if target[:1] != "/" and (match := HTTP_URL_PATTERN.match(target)):
        target = match[3]
    path, _, query = target[:_MAX_CLASSIFIED_CHARS].lower().partition("?")
    path = path.partition(";")[0]
    if "." in path and is_asset(path):  # Most requests are images and style sheets.
        return Outcome.ASSET.value
    match = _search_path(path)
    if match and _is_article_path(path):
        match = None
    if not match and is_asset(path, from_access_log=True):
        return Outcome.ASSET.value
    match = match or (_search_query(f"&{query}") if query else None)
    return Outcome[match.lastgroup].value if match and match.lastgroup else 0


def classify_headers(
    purpose: str, destination: str, mode: str, content_type: str, requested_with: str = ""
) -> int:
    """Return the `Outcome` value that the headers determine, or else their `Evidence` value.

    The arguments are Sec-Purpose, Sec-Fetch-Dest, Sec-Fetch-Mode, Content-Type and X-Requested-With.
    """
    if purpose.lower().startswith(("prefetch", "prerender")):
        return Outcome.SPECULATIVE.value
    destination = destination.lower()
    if destination in _OUTCOME_BY_DESTINATION:
        return _OUTCOME_BY_DESTINATION[destination].value
    match = MEDIA_TYPE_PATTERN.match(content_type.lower().replace("%2f", "/"))
    is_html = match is not None and match[0] in ("text/html", "application/xhtml+xml")
    if match and not is_html:
        return _classify_media_type(match[0]).value
    # A navigation that a service worker forwards has the destination "empty".
    if destination == "document" or mode == "navigate":
        return (Evidence.HTML_DOCUMENT if is_html else Evidence.DOCUMENT).value
    if destination == "empty" or requested_with.lower() == "xmlhttprequest":
        return Evidence.FETCH.value
    return (Evidence.HTML if is_html else Evidence.NONE).value


def _classify_media_type(media_type: str) -> Outcome:
    if any(name in media_type for name in ("rss", "atom", "feed", "calendar")):
        return Outcome.FEED
    if media_type == "text/x-component":  # A React Server Components payload.
        return Outcome.SPECULATIVE
    if any(name in media_type for name in ("json", "event-stream", "grpc", "protobuf", "soap")):
        return Outcome.ASSET if "manifest" in media_type else Outcome.API
    return Outcome.AJAX if "turbo-stream" in media_type else Outcome.ASSET


def combine_evidence(header_code: int, target_outcome: int) -> int:
    """Return the `Outcome` value for the results of `classify_headers` and `classify_target`."""
    match header_code:
        case Evidence.NONE:
            return target_outcome
        case Evidence.HTML:
            return target_outcome if target_outcome in _PATH_OUTCOMES_SERVED_AS_HTML else 0
        case Evidence.DOCUMENT:  # A browser also navigates to downloads and images.
            return target_outcome if target_outcome == Outcome.ASSET else 0
        case Evidence.HTML_DOCUMENT:
            return 0
        case Evidence.FETCH:
            return target_outcome or Outcome.AJAX.value
    return target_outcome if target_outcome and header_code != Outcome.SPECULATIVE else header_code
