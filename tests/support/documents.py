"""Builders of sitemaps and feeds, and a server for them."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

_NAMESPACES = (
    'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" '
    'xmlns:news="http://www.google.com/schemas/sitemap-news/0.9" '
    'xmlns:image="http://www.google.com/schemas/sitemap-image/1.1" '
    'xmlns:video="http://www.google.com/schemas/sitemap-video/1.1"'
)


def build_sitemap(*entries):
    """Each entry is the content of a `url` element. The first is on line 3."""
    body = "".join(f"<url>{entry}</url>\n" for entry in entries)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<urlset {_NAMESPACES}>\n{body}</urlset>\n'


def build_news_entry(url, title, published="2027-01-02T10:00:00Z"):
    return (
        f"<loc>{url}</loc><news:news><news:publication_date>{published}</news:publication_date>"
        f"<news:title>{title}</news:title></news:news>"
    )


def build_index(*urls):
    """The first URL is on line 2."""
    body = "".join(f"<sitemap><loc>{url}</loc></sitemap>\n" for url in urls)
    return f"<sitemapindex {_NAMESPACES}>\n{body}</sitemapindex>"


def build_rss(*items):
    """Each item is the content of an `item` element. The first is on line 2."""
    body = "".join(f"<item>{item}</item>\n" for item in items)
    return f'<rss version="2.0"><channel><title>Site</title><link>/</link>\n{body}</channel></rss>'


class DocumentServer(ThreadingHTTPServer):
    """`documents` maps a path to a body, or to a tuple of status, headers and body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _DocumentHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.documents, self.requested_paths, self.authorizations = {}, [], []
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _DocumentHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        document = self.server.documents.get(self.path, (404, {}, ""))
        status, headers, body = document if isinstance(document, tuple) else (200, {}, document)
        body = body.encode() if isinstance(body, str) else body
        self.server.requested_paths.append(self.path)
        self.server.authorizations.append(self.headers["Authorization"])
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in ({"Content-Length": len(body), "Content-Type": "text/html"} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
