"""A site whose most viewed pages are old, of another type or removed."""

import time

DAY_S = 86_400
TITLE = '=1+1 <b>"Recent"</b>'
FILTERS = {"where": {"type": "article"}, "max_age": 7 * DAY_S}
SESSIONS = [["/", page] for page in ("/news/old", "/video/clip", "/news/removed")] * 10 + [
    ["/", "/news/recent"]
] * 6


def build_records():
    now, article = int(time.time()), {"type": "article"}
    return [
        {"page": "/news/old", "published": now - 30 * DAY_S, "attributes": article},
        {"page": "/video/clip", "published": now, "attributes": {"type": "video"}},
        {"page": "/news/removed", "published": now, "attributes": article, "removed": True},
        {"page": "/news/recent", "title": TITLE, "published": now - DAY_S, "attributes": article},
        {"page": "/news/unviewed", "title": "Unviewed", "published": now, "attributes": article},
    ]
