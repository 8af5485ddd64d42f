"""Compiles nginx and Apache log format strings, and lists the formats that are detected without one."""

import re
from dataclasses import dataclass
from functools import cache

_ISO_TIME = r"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)?"
WRAPPER_PATTERN = re.compile(
    r"\ufeff?(?:"
    r"(?:\d++ )?<\d{1,3}>1 \S++ \S++ \S++ \S++ \S++ (?:(?:-|(?:\[[^\]]*+\])++) )?\ufeff?"  # RFC 5424
    rf"|(?:<\d{{1,3}}>)?(?:[A-Z][a-z][a-z] ++\d\d? [\d:.]{{8,}}+|{_ISO_TIME}) (?:[\w.-]++ )?"
    r"[a-zA-Z][\w./-]*+(?:\[[\w.-]++\])?: ++"  # RFC 3164, rsyslog and journalctl
    r"|(?:<\d{1,3}>)?[a-z][\w.-]*+\[\d++\]: "  # Only the syslog tag
    rf"|{_ISO_TIME} std(?:out|err) F "  # The Kubernetes CRI format
    r"|[\w.-]++ ++\| (?=\S++(?:$|\s[^|]))"  # docker compose logs
    rf"|{_ISO_TIME} (?=\{{|\S++ \S++ \S++ \[)"  # docker logs --timestamps
    r")"
)
"""Matches what a log collector writes before a line."""

_BUILT_IN_FORMATS = {
    "AWS Application Load Balancer log": "$_ $time_iso8601 $_ $remote_addr:$remote_port $_ $_ $_ $_ $status "
    '$_ $_ $_ "$request" "$http_user_agent"',
    "AWS Classic Load Balancer log": "$time_iso8601 $_ $remote_addr:$remote_port $_ $_ $_ $_ $status $_ $_ $_ "
    '"$request" "$http_user_agent"',
    "Amazon S3 log": '$_ $_ [$time_local] $remote_addr $_ $_ $_ $_ "$request" $status $_ $_ $_ $_ $_ '
    '"$http_referer" "$http_user_agent"',
    "HAProxy log": "$remote_addr:$remote_port [$time_local] $_ $_ $_ $status $_ $_ $_ $_ $_ $_ "
    '$unlabelled_fields"$request"',
    "Envoy log": '[$time_iso8601] "$request" $status $_ $_ $_ $_ $_ "$http_x_forwarded_for" "$http_user_agent" '
    '"$_" "$host"',
    "Istio log": '[$time_iso8601] "$request" $status $_ $_ $_ "$_" $_ $_ $_ $_ "$http_x_forwarded_for" '
    '"$http_user_agent" "$_" "$host" "$_" $_ $_ $_ $remote_addr',
    "CloudFront log": "$date\t$time\t$_\t$_\t${c-ip}\t${cs-method}\t$_\t${cs-uri-stem}\t${sc-status}"
    "\t${cs(Referer)}\t${cs(User-Agent)}\t${cs-uri-query}\t$_\t$_\t$_\t${x-host-header}\t${cs-protocol}\t$_\t$_"
    "\t${x-forwarded-for}" + "\t$_" * 9 + "\t${sc-content-type}",
    "CloudFront log without content types": "$date\t$time\t$_\t$_\t${c-ip}\t${cs-method}\t$_\t${cs-uri-stem}"
    "\t${sc-status}\t${cs(Referer)}\t${cs(User-Agent)}\t${cs-uri-query}\t$_\t$_\t$_\t${x-host-header}",
    "CloudFront real-time log": "$epoch\t${c-ip}\t$_\t${sc-status}\t$_\t${cs-method}\t$_\t${cs-host}"
    "\t${cs-uri-stem}" + "\t$_" * 7 + "\t${cs(User-Agent)}\t${cs(Referer)}\t$_\t${cs-uri-query}\t$_"
    "\t${x-forwarded-for}" + "\t$_" * 5 + "\t${sc-content-type}",
    "IIS log with all fields": "$date $time $_ $_ $_ ${cs-method} ${cs-uri-stem} ${cs-uri-query} $server_port $_ "
    "${c-ip} $_ ${cs(User-Agent)} $_ ${cs(Referer)} ${cs-host} ${sc-status} $number $number $number",
    "IIS log with X-Forwarded-For": "$date $time $_ ${cs-method} ${cs-uri-stem} ${cs-uri-query} $server_port $_ "
    "${c-ip} ${cs(User-Agent)} ${cs(Referer)} ${sc-status} $number $number $number ${iis_forwarded_for}",
    "IIS log": "$date $time $_ ${cs-method} ${cs-uri-stem} ${cs-uri-query} $server_port $_ ${c-ip} "
    "${cs(User-Agent)} ${cs(Referer)} ${sc-status} $number $number $number",
    "IIS log without referrers": "$date $time $_ ${cs-method} ${cs-uri-stem} ${cs-uri-query} $server_port $_ "
    "${c-ip} ${cs(User-Agent)} ${sc-status} $number $number $number",
    "Azure App Service log": "$date $time $_ ${cs-method} ${cs-uri-stem} ${cs-uri-query} $server_port $_ ${c-ip} "
    "${cs(User-Agent)} $_ ${cs(Referer)} ${cs-host} ${sc-status} $number $number $number",
    "Nginx Proxy Manager log": '[$time_local] $_ $_ $status - $request_method $scheme $host "$request_uri" '
    '[Client $remote_addr] [$_] [$_] [$_] "$http_user_agent" "$http_referer"',
}
"""Each format's default fields in nginx's syntax, up to the last one that is used. `$_` is any other field."""

_STATUS = r"\d{3}|-1?|0"
_VARIABLE_PATTERNS = {
    "time_local": r"\d\d?/\w{3}/\d{4}[: ][\d:.]{8,}+(?: [+-]\d{4})?",
    "time_iso8601": _ISO_TIME,
    "date": r"\d{4}-\d\d-\d\d",
    "epoch": r"\d{10}\.\d{3}",
    "iis_forwarded_for": r"[\da-fA-F\[]*+[.:][\w.:,+\[\]]++",
    "status": _STATUS,
    "sc-status": _STATUS,
    "remote_port": r"\d++",
    "server_port": r"\d++",
    "number": r"\d++",
    "is_args": r"\??+",
    "unlabelled_fields": r"(?:\{[^}]*+\} )*+",
}
"""Variables with a fixed syntax. Any other extends to the character that follows it in the format."""
_APACHE_VARIABLES = {
    "a": "remote_addr", "h": "remote_addr", "r": "request", "s": "status", "m": "request_method", "U": "uri",
    "q": "query_string", "v": "server_name", "V": "host", "p": "server_port", "u": "remote_user",
}  # fmt: skip
_APACHE_PREFIXES = {"i": "http_", "o": "sent_http_", "C": "cookie_", "e": "", "n": "", "x": ""}
_APACHE_DIRECTIVE = re.compile(r"%!?[\d,]*[<>]?(?:\{([^}]*)\})?(\^t[io]|[a-zA-Z%])")
_ADJACENT_TIME_DIRECTIVES = re.compile(r"(%\{[^}]*%[^}]*)\}t([ .:T_-]?)%\{([^}]*)\}t")
_NGINX_VARIABLE = re.compile(r"\$(?:\{([^}]+)\}|(\w+))")
_STRFTIME_PREFIX = "strftime:"
_UNQUOTED_AGENT_REGEX = ".{0,1000}"


@dataclass(frozen=True, eq=False)
class LogFormat:
    name: str
    pattern: re.Pattern[str]
    variables: tuple[str, ...]
    """The variable that each group of `pattern` captures, under its nginx name."""


@cache
def get_built_in_formats() -> list[LogFormat]:
    return [compile_log_format(format_string, name) for name, format_string in _BUILT_IN_FORMATS.items()]


def compile_log_format(format_string: str, name: str = "access log in the given format") -> LogFormat:
    """Compile an nginx or Apache format string, or a whole `log_format` or `LogFormat` directive.

    >>> log_format = compile_log_format('%h %t "%r"')
    >>> log_format.variables
    ('remote_addr', 'time_local', 'request')
    """
    format_string = _extract_format_string(format_string)
    if not _NGINX_VARIABLE.search(format_string):
        format_string = _translate_apache_format(format_string)
    parts = _NGINX_VARIABLE.split(format_string)
    literals = parts[::3]
    names = [braced or bare for braced, bare in zip(parts[1::3], parts[2::3], strict=True)]
    regex, variables = re.escape(literals[0]), list[str]()
    for index, variable in enumerate(names):
        following_text = "".join(literals[index + 1 :])
        is_adjacent = not literals[index + 1] and index + 1 < len(names)
        pattern = _build_variable_pattern(variable, following_text[:1], is_adjacent)
        variable = "time" if variable.startswith(_STRFTIME_PREFIX) else variable
        is_captured = variable not in ("_", "number", *variables)
        variables += [variable] * is_captured
        regex += f"({'' if is_captured else '?:'}{pattern}){re.escape(literals[index + 1])}"
    if _UNQUOTED_AGENT_REGEX + "?" in regex:  # Only the fields that follow it show where it ends.
        regex += r"\s*+$"
    return LogFormat(name, re.compile(regex), tuple(variables))


def _extract_format_string(text: str) -> str:
    """Remove the syntax of the server's configuration file from around a format string."""
    text = text.strip()
    if directive := re.match(r"log_format\s+\S+\s+(?:escape=\w+\s+)?(?=['\"])|(?=')", text):
        strings = re.findall(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""", text[directive.end() :])
        text = "".join(map("".join, strings))
    elif directive := re.match(r'LogFormat\s+"(.*)"[^"]*$|"(.*\\".*)"$', text, re.IGNORECASE):
        text = directive[1] or directive[2] or ""
    return text.replace('\\"', '"').replace("\\t", "\t").removesuffix("\\n")


def _translate_apache_format(format_string: str) -> str:
    def translate_directive(match: re.Match[str]) -> str:
        argument, letter = match.groups("")
        if letter == "%":
            return "%"
        if letter == "t":
            argument = re.sub("^(?:begin|end):", "", argument)
            if "%" in argument:
                return f"${{{_STRFTIME_PREFIX}{argument}}}"
            return "${msec}" if argument.endswith("sec") else "${_}" if argument else "[${time_local}]"
        if argument and letter in _APACHE_PREFIXES:
            return f"${{{_APACHE_PREFIXES[letter]}{argument.lower().replace('-', '_')}}}"
        return f"${{{_APACHE_VARIABLES.get(letter, '_')}}}"

    merge_count = 1
    while merge_count:
        format_string, merge_count = _ADJACENT_TIME_DIRECTIVES.subn(r"\1\2\3}t", format_string)
    return _APACHE_DIRECTIVE.sub(translate_directive, format_string)


def _build_variable_pattern(variable: str, terminator: str, is_adjacent: bool) -> str:
    """Return the regex for `variable`. `terminator` is the next literal character of the format, or "".

    `is_adjacent` is true if another variable follows before that character, as in `$host$request_uri`.
    """
    if variable.startswith(_STRFTIME_PREFIX):
        literals = re.split(r"%.|[mu]sec_frac", variable.removeprefix(_STRFTIME_PREFIX))
        return r" ?[\w+:/-]{1,20}".join(map(re.escape, literals))
    if variable in _VARIABLE_PATTERNS:
        return _VARIABLE_PATTERNS[variable]
    excluded = re.escape(terminator)
    if is_adjacent:
        return f"[^{'?' if 'uri' in variable else '/'}{excluded or ' '}]*+"
    if variable == "remote_addr" and terminator == ":":
        return r"[\w.:\[\]-]{1,255}"
    if terminator not in ("", " "):
        return f"[^{excluded}]*+"
    if variable == "request":
        return r"\S++(?: \S++ HTTP/\S++)?"
    if variable == "http_user_agent":
        return _UNQUOTED_AGENT_REGEX + "?" * bool(terminator)
    if variable.endswith("content_type"):
        return r"\S*+(?:(?<=;) \S++)*+"
    if "forwarded" in variable or variable.startswith("upstream_"):
        return r"\S*+(?:(?:(?<=,)| :) \S++)*+"
    return r"\S*+"
