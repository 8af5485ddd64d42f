"""Detection of crawlers and scripts by their User-Agent header."""

import re
from functools import cache, lru_cache
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

from nextpage.outcome import Outcome

_NGRAM_LENGTH = 3
_MAX_USER_AGENT_CHARS = 600
# Generic keywords, for bots that the list lacks. CUBOT is a phone manufacturer.
_GENERIC_BOT = re.compile(r"bot(?<!cubot)(?![a-z])|crawl|spider|scraper|feed ?fetcher|validator|https?://")
# Browsers that the list misclassifies as their vendors' crawlers.
_FALSE_POSITIVE_BROWSERS = re.compile(r"MetaIAB Facebook|SogouM(?:obileBrowser|SE)")
_NON_LITERAL_SYNTAX = re.compile(r"\\.|\[[^\]]*\]|\(.*\)|.[?*]|.\{[^}]*\}")


_HTTP_LIBRARY = re.compile(
    r"(?:java|jakarta|php|ruby|perl|python|node|bun|deno|dart|elixir|guzzle|symfony|undici|axios|got|ky"
    r"|superagent|faraday|typhoeus|excon|httparty|http\.rb|rest-?(?:client|sharp)|reqwest|ureq|hackney|mint"
    r"|akka-http|pekko-http|ktor|reactornetty|jersey|jetty|vert\.x|ahc|unirest|fasthttp|go-resty|resty|urllib"
    r"|aiohttp|libcurl|pycurl|lwp|lua-resty|postman|insomnia|httpie|aria2|k6|wrk|wordpress|drupal|winhttp"
    r"|apache-(?:cxf|http)|microsoft-(?:cryptoapi|webdav)|kube-probe|envoy|consul|elb-healthchecker"
    r"|aws-(?:sdk|cli)|boto|s3console|googlehc|alwayson|readyforrequest|prometheus|mojolicious|grpc|git|rclone"
    r"|next\.js middleware|microsoft office)"
    r"(?:runtime|http|client|asyncclient|\d)*(?![a-z])"
    r"|(?!mozilla).*(?:http[-_ ]?client|health[-_ ]?(?:check|probe))|.*(?:powershell/|winhttprequest|indy library)",
    re.IGNORECASE,
)
"""Matches at the start of the default user agent of an HTTP library or a command-line tool."""
_MOBILE_LIBRARY = re.compile(r"Dalvik/|[^(]{0,200}CFNetwork/")
MOBILE_APP = 127
"""Not an `Outcome`: a mobile app's requests in a log are `HTTP_CLIENT`, but its own events are page views."""


def classify_user_agent(user_agent: str) -> int:
    """Return the value of `BOT`, of `HTTP_CLIENT` for a library that `is_bot` does not know, `MOBILE_APP` or 0."""
    if is_bot(user_agent):
        return Outcome.BOT.value
    if user_agent.startswith("Mozilla/5.0 (") and "PowerShell/" not in user_agent:
        return 0
    if _HTTP_LIBRARY.match(user_agent[:_MAX_USER_AGENT_CHARS]):
        return Outcome.HTTP_CLIENT.value
    return MOBILE_APP if _MOBILE_LIBRARY.match(user_agent) else 0


def is_bot(user_agent: str) -> bool:
    """Return whether `user_agent` matches the crawler-user-agents list or a generic bot keyword."""
    user_agent = _FALSE_POSITIVE_BROWSERS.sub("", user_agent[:_MAX_USER_AGENT_CHARS])
    if _GENERIC_BOT.search(user_agent.lower()):
        return True
    candidates = chain(_build_pattern_index()[""], *map(_find_candidate_patterns, user_agent.split()))
    return any(re.search(pattern, user_agent) for _, pattern in candidates)


@lru_cache(8192)
def _find_candidate_patterns(word: str) -> list[tuple[str, str]]:
    """Return the (literal, pattern) pairs whose required literal occurs in `word`.

    Results are cached per word: distinct user agents share most words, and few words have any candidate.
    """
    index = _build_pattern_index()
    ngrams = index.keys() & {word[start : start + _NGRAM_LENGTH] for start in range(len(word))}
    return [(literal, pattern) for ngram in ngrams for literal, pattern in index[ngram] if literal in word]


@cache
def _build_pattern_index() -> dict[str, list[tuple[str, str]]]:
    """Index each pattern by the first n-gram of a literal that it requires, or by "" if that is too short."""
    index: dict[str, list[tuple[str, str]]] = {"": []}
    for crawler in _load_crawler_list():
        pattern = crawler["pattern"]
        literal_text = _NON_LITERAL_SYNTAX.sub(" ", pattern)
        for branch in literal_text.split("|"):
            literal = max(re.findall(r"[\w!-]+", branch), key=len, default="")
            ngram = literal[:_NGRAM_LENGTH] if len(literal) >= _NGRAM_LENGTH else ""
            index.setdefault(ngram, []).append((literal, pattern))
    return index


def _load_crawler_list() -> Any:
    """Read the package's JSON file. Importing the package decodes it in the locale's encoding, which can fail."""
    package = find_spec("crawleruseragents")
    assert package and package.origin
    return orjson.loads(Path(package.origin).with_name("crawler-user-agents.json").read_bytes())
