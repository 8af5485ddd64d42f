"""Query parameters that differ between views of one page: tracking and session ids, and cache busters."""

import re

# Names are in lower case, without punctuation. The public lists behind them are Brave's query filter, AdGuard's
# URL tracking filter, Matomo's excluded parameters and mpchadwick/tracking-query-params-registry.
_ADVERTISING = (
    r".*(cl|clk|click)id|[gw]braid|gad(source|campaignid)?|gclsrc|gclaw|srsltid|igsh(id)?|mibextid|refsrc|lifatid"
    r"|hsa(acc|cam|grp|ad|src|tgt|kw|mt|net|ver|la|ol)|epik|efid|skwcid|scid|sccid|rdtcid|cjevent|cjdata|irgwc"
    r"|fb(action(ids|types)|commentid|ref|source|xdfragment)|action(object|ref|type)map|mkwid|pcrid|gdf(ms|trk|fi)"
    r"|wickedid|awc|sscid|ran(mid|eaid|siteid)|tduid|zanpid|tblci|dicbo|oborigurl|branch(matchid|referrer)"
    r"|guccounter|gucereferrer(sig)?|vmcid|(fb|tt|tw)adid|twsource|nbklid|klar(source|cpid|adid)|hootpostid"
)
_NEWSLETTERS = (
    r"mc[ce]id|mkttok|hsenc|hsmi|hs(tc|sc|fp|ctatracking)|vero(id|conv)|oly(anon|enc)id|cksubscriberid"
    r"|mlsubscriber(hash)?|vgoee|bhlid|bbeml|bsft(uid|eid|mid|aaid|ek|txnid)|etrid|ssemailid|dmi|bta(tid|c)"
    r"|trk(contact|msg|module|sid)?|oft(c|ck|d|ids?|k|lk|sk)|atrecipient(id|list)|redirect(log)?mongoid"
    r"|sbrefererhost|elq(trackid|track|aid|at|campaignid)?|sfmc(id|activityid|sub)|omnisendcontactid"
    r"|sp(mailingid|userid|jobid|reportid)|sc(uid|lid|llid|eh)|hsctaattrib|sms(click|source|uph)"
    r"|ss(source|campaign(id|name|sentdate))"
)
_ANALYTICS = (
    r"utm.*|(pk|mtm|piwik|matomo)(campaign|cpn|kwd|keyword|source|medium|content|cid|vid|group|placement)"
    r"|itm(source|medium|campaign|content|term)|at(medium|campaign)|ajs[au]id|openstat|adobemc(ref|sdid)?|phx.*"
    r"|ns(campaign|mchannel|source|linkname|fee)|wt(mc|mcid|zmc)|xtor"
)
_CMS_SESSIONS = r"cfid|oscsid|zenid|xtcsid|forcesid|fetypouser|doingwpcron|xarrlogid|cfchl.*"
_PROXIES = r"xazureapplicationgateway.*|server(routed|status)"
_TRACKING_NAME = re.compile("|".join([_ADVERTISING, _NEWSLETTERS, _ANALYTICS, _CMS_SESSIONS, _PROXIES]))
_SHORT_TRACKING_NAMES = frozenset({"_ga", "_gac", "_gl", "_sp", "_kx", "_ke", "__s", "_rsc"})
"""Without their underscores, these may be a site's own parameters."""

_is_cache_buster_name = re.compile(r"cachebust(er|ing)?|nocache").fullmatch
# Epoch times from 2011 to 2039.
_EPOCH_SECONDS = r"(?:1[3-9]|2[01])\d{8}"
_is_epoch_seconds = re.compile(_EPOCH_SECONDS, re.ASCII).fullmatch
_is_precise_time_or_fraction = re.compile(
    rf"{_EPOCH_SECONDS}(?:(?:\d{{3}}){{1,3}}|(?:\d{{3}})?\.\d+)|0\.\d{{10,}}", re.ASCII
).fullmatch
_is_version_name = re.compile(
    r"_.*|[rtvz]?|ts|cb|dc|nc|rn|ver|rev|rnd|ord|now|time|rand(om)?|(time)?stamp|.*(cache|bust).*|version"
    r"|re(fresh|load)"
).fullmatch
is_identifying_name = re.compile(
    r".*(id|ids|sku|ean|gtin|isbn|upc|no|nr|num|number|ref|date|cursor|offset|page)\]?|[npqs]|item|product|article"
    r"|post|story|order|invoice|ticket|thread|topic|message|msg|doc|document|file|photo|image|video|event|user|listing"
    r"|query|search|term|keywords?|day|at|(from|to|start|end|since|until|before|after|min|max).*"
    r"|[xy]|lat|latitude|lng|lon|long|longitude",
    re.IGNORECASE,
).fullmatch
"""Matches the names whose value selects the content: an id, a search, a time range or a coordinate."""


def is_tracking_name(name: str) -> bool:
    """Return whether the decoded, lower-case `name` is that of a known tracking, session or cache parameter."""
    letters = re.sub(r"[\W_]", "", name)
    return name in _SHORT_TRACKING_NAMES or bool(
        _TRACKING_NAME.fullmatch(letters) or _is_cache_buster_name(letters)
    )


def is_cache_buster(name: str, value: str) -> bool:
    """Return whether the parameter's value is an epoch time or a random fraction that selects no content.

    Ten digits may well be an id, so they count as a time only under a name such as `_`, `ts` or `v`.

    >>> is_cache_buster("_", "1798884000123"), is_cache_buster("id", "1798884000123")
    (True, False)
    """
    if not value:  # As in `/page?1798884000`.
        name, value = "", name
    if len(value) < 10:
        return name == "_" and value.isdigit()
    if _is_precise_time_or_fraction(value):
        return not is_identifying_name(name)
    return bool(_is_epoch_seconds(value) and _is_version_name(name.lower())) or (
        name == "_" and value.isdigit()
    )
