"""Redaction of secrets and tracking parameters from a URL, applied before anything is stored."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal
from urllib.parse import unquote

from nextpage.urls.canonical import HASH_ROUTE_PREFIXES
from nextpage.urls.tracking import is_cache_buster, is_tracking_name

# Parameter names are matched in lower case, with punctuation removed.
_SECRET_PARAMETER = re.compile(
    r".*(token|secret|key|passw(or)?d|passphrase|passcode|signature|credentials?|mail(address)?|sess(ion)?id"
    r"|nonce|verifier|assertion|jwt|csrf|xsrf|hmac)\d*|xamz.*|xgoog.*|saml.*|oauth.*|aspsession.*"
    r"|(access|auth|authorization|reset|activation|user|login|confirm|confirmation|verify|verification"
    r"|invite|invitation|security|oob|otp)?code|session(state)?|sess|sid|auth|authorization|bearer|pass|pwd?"
    r"|pin|t?otp|sig|hash|ticket|tok|ssn|cvv|card(no|number)|phone(number)?|tel|(first|last)name"
    r"|(client|remote|user)?ip(addr|address)?"
)
# Sensitive in any part of a URL: an e-mail address, a JSON Web Token, or an API key of a well-known format.
_SENSITIVE_VALUE = re.compile(
    r"@(?<=[\w+.-]@)(?:[\w-]++\.)+[^\W\d_]{2}|eyJ[\w-]{8,512}+\.[\w-]{2}|eyJ[\w-]{40}|[sr]k_(?:live|test)_\w{6}"
    r"|gh[pousr]_\w{20}|AKIA[A-Z0-9]{16}|xox[abps]-\w|AIza[\w-]{35}"
)
_IPV4_ADDRESS = re.compile(r"(?:\d{1,3}\.){3}\d{1,3}")
_RANDOM_TOKEN = re.compile(r"(?<![^\W_])(?=[a-zA-Z]*+\d)(?=\d*+[a-zA-Z])[a-zA-Z0-9]{24}")
# 32 or more characters of mixed case and digits are a key. Most IDs in paths are shorter, or hexadecimal.
_KEY_IN_PATH = re.compile(
    r"(?<![a-zA-Z\d])(?=[a-zA-Z\d]{32})(?=[a-z\d]*+[A-Z])(?=[A-Z\d]*+[a-z])(?:[a-zA-Z]*+\d++){2}", re.ASCII
)
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]{0,30}://|//)([^/?#]*@)?([^/?#]*)", re.IGNORECASE)
_PATH_PARAMETER = re.compile(r";([\w.-]+)=[^/;]*")
_NESTED_PARAMETER_NAME = re.compile(r'[?&#;{,]"?([\w.\[\]-]++)(?:=|":)')

# Endpoints that exist to receive a secret, such as a password reset.
_ALWAYS_SENSITIVE_PATH = re.compile(
    r"/(?:(?:reset|forgot|recover|set|new)[-_/]?passw(?:or)?d|passwords?[-_/]?(?:reset|recovery|edit)s?"
    r"|(?:verify|confirm|activate)[-_/]?(?:e-?mail|account)|(?:e-?mail|account)[-_/]?(?:verif|confirm|activat)[a-z]*"
    r"|magic[-_]?(?:link|login)|(?:o?auth2?|sso|oidc|saml)/callback)(?:\.\w+)?(?![^/?#])"
    r"|^(?:/(?:accounts?|users?|auth))?/(?:reset|verify|confirm|activate|invite|unsubscribe)/[^/]",
    re.IGNORECASE,
)
# Endpoints that are sensitive only if the rest of the path, or the query, resembles a token.
_TOKEN_LINK_PATH = re.compile(
    r"/(?:reset|recover|verify|verification|confirm|confirmation|activate|activation|invites?|invitations?"
    r"|accept[-_]invit[a-z]+|unsubscribe|magic|callback|tokens?|auth|login|password|otp)(?:\.\w+)?(?![^/?#])",
    re.IGNORECASE,
)
_is_readable_text = re.compile(r"(?:[A-Z]{0,4}+[a-z]{0,15}+\d{0,2}+(?:[-_./]|$))*+").fullmatch
"""Matches short words joined by separators, as opposed to a random token."""


def compile_parameter_names(names: Iterable[str]) -> re.Pattern[str] | None:
    """Return a pattern for `redact_url`, or None without `names`. Case is ignored, and a final `*` is a wildcard."""
    regexes = [re.escape(unquote(name).rstrip("*")) + ".*" * name.endswith("*") for name in names]
    return re.compile("|".join(regexes), re.IGNORECASE | re.DOTALL) if regexes else None


def redact_url(url: str, ignored_names: re.Pattern[str] | None = None) -> str | None:
    """Remove user information, secret and tracking parameters, and any fragment that is not a hash route.

    Cache busters and the parameters that match `ignored_names` are removed too.
    Returns None if the path or the hash route is itself sensitive.

    >>> redact_url("https://ann:pw@shop.example/a?p=1&token=x&utm_source=y#top")
    'https://shop.example/a?p=1'
    """
    origin = ""
    if match := _ORIGIN.match(url):
        origin, url = match[1] + match[3], url[match.end() :]
    url, _, fragment = url.partition("#")
    target = _redact_path_and_query(url, ignored_names)
    if target is None:
        return None
    if not fragment.startswith(HASH_ROUTE_PREFIXES):
        return origin + target
    route = _redact_path_and_query(fragment.partition("#")[0], ignored_names)
    return route and f"{origin}{target}#{route}"


def contains_sensitive_data(text: str) -> bool:
    """Return whether `text` contains an e-mail address or a token of a well-known format."""
    return _SENSITIVE_VALUE.search(_percent_decode(text)) is not None


def _redact_path_and_query(target: str, ignored_names: re.Pattern[str] | None) -> str | None:
    path, _, query = target.partition("?")
    if ";" in path:
        path = _PATH_PARAMETER.sub(lambda match: "" if _classify_parameter(match[1]) else match[0], path)
        if ignored_names:
            path = _PATH_PARAMETER.sub(
                lambda match: "" if ignored_names.fullmatch(match[1]) else match[0], path
            )
    parameters = query.split("&") if query else []
    decoded_path = _percent_decode(path)
    if _is_sensitive_path(decoded_path, parameters) or (
        "=" in decoded_path and _contains_nested_secret(decoded_path.replace("/", "&"))
    ):
        return None
    if query.startswith("code=") or "&code=" in query:  # In an OAuth response, `state` is also a secret.
        parameters = [parameter for parameter in parameters if not parameter.startswith("state=")]
    safe_parameters = [parameter for parameter in parameters if parameter and not _should_redact(parameter)]
    if ignored_names:
        safe_parameters = [
            parameter
            for parameter in safe_parameters
            if not ignored_names.fullmatch(unquote(parameter.partition("=")[0]))
        ]
    return f"{path}?{'&'.join(safe_parameters)}" if safe_parameters else path


def _is_sensitive_path(path: str, parameters: list[str]) -> bool:
    if _SENSITIVE_VALUE.search(path) or _ALWAYS_SENSITIVE_PATH.search(path):
        return True
    if len(path) > 32 and _KEY_IN_PATH.search(path):
        return True
    endpoint = _TOKEN_LINK_PATH.search(path)
    if not endpoint:
        return False
    if not _is_readable_text(path[endpoint.end() :]):
        return True
    if endpoint[0].lower().startswith("/login"):
        return False
    split_parameters = [parameter.partition("=") for parameter in parameters]
    return any(
        _classify_parameter(name) == "secret"
        or not (_classify_parameter(name) or _is_readable_text(value or name))
        for name, _, value in split_parameters
    )


def _should_redact(parameter: str) -> bool:
    """Return whether a `name=value` query parameter must be removed, because of its name or its value."""
    name, _, value = parameter.partition("=")
    if _classify_parameter(name) or is_cache_buster(name, value):
        return True
    if value.isalnum() and len(value) < 20 and name.isidentifier():
        return False
    decoded_parameter = _percent_decode(parameter)
    decoded_value = decoded_parameter.partition("=")[2]
    origin = _ORIGIN.match(decoded_value)
    nested_path, _, nested_query = decoded_value[origin.end() if origin else 0 :].partition("?")
    return bool(
        _SENSITIVE_VALUE.search(decoded_parameter)
        or _IPV4_ADDRESS.fullmatch(decoded_value)
        or (_RANDOM_TOKEN.search(decoded_parameter) and not name.lower().endswith("id"))
        or (origin and origin[2])
        or _contains_nested_secret(decoded_parameter.replace("=", "&", 1))
        or _is_sensitive_path(nested_path, nested_query.split("&"))
    )


def _contains_nested_secret(text: str) -> bool:
    """Return whether a URL or JSON document that is embedded in `text` has a secret parameter."""
    return any(_classify_parameter(name) == "secret" for name in _NESTED_PARAMETER_NAME.findall(text))


@lru_cache(2048)
def _classify_parameter(name: str) -> Literal["secret", "tracking"] | None:
    name = _percent_decode(name).lower().removeprefix("amp;")
    normalized_name = re.sub(r"[\W_]", "", name)
    innermost_key = re.sub(r"[\W_]", "", name.rstrip("]").rpartition("[")[2])  # As in `user[password]`.
    if _SECRET_PARAMETER.fullmatch(normalized_name) or _SECRET_PARAMETER.fullmatch(innermost_key):
        return "secret"
    return "tracking" if is_tracking_name(name) else None


def _percent_decode(text: str) -> str:
    """Decode up to four layers of percent-encoding. Each redirect adds one layer."""
    for _ in range(4):
        if "%" not in text:
            break
        text = unquote(text)
    return text
