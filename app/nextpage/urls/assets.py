"""Detection of static assets, such as images, scripts and stylesheets."""

import re

# fmt: off
_ASSET_EXTENSIONS = frozenset({
    "css", "map", "mjs", "wasm", "webmanifest", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico",
    "bmp", "tif", "tiff", "xbm", "woff", "woff2", "ttf", "otf", "eot", "mp3", "mp4", "m4a", "m4s", "m3u8",
    "webm", "ogg", "wav", "mpg", "mpeg", "mov", "avi", "flv", "swf", "jpe", "jfif", "pjpeg", "apng", "heic",
    "heif", "jxl", "svgz", "cur", "m4v", "mkv", "ogv", "oga", "opus", "flac", "aac", "wmv", "3gp", "mpd",
})
_ACCESS_LOG_ASSET_EXTENSIONS = _ASSET_EXTENSIONS | {
    "js", "json", "xml", "xsl", "rss", "atom", "txt", "csv", "pdf", "eps", "doc", "docx", "xls", "xlsx",
    "ppt", "pptx", "zip", "gz", "tgz", "bz2", "xz", "tar", "rar", "7z", "jar", "exe", "msi", "dmg", "deb",
    "rpm", "apk", "iso", "ts", "vtt", "srt", "cjs", "htc", "scss", "br", "zst", "bin", "pkg", "epub", "odt",
    "ods", "odp", "rtf", "psd", "glb", "gltf", "pbf", "mvt", "geojson", "kml", "gpx", "rdf", "xslt", "vcf",
}
# fmt: on
_SCRIPT_PATH = re.compile(
    r"/(?:js|static|assets|scripts?|dist|_next)/|[/.-](?:app|main|min|bundle|vendor|script)\.js$"
)
_INFRASTRUCTURE_PATH = re.compile(r"/(?:_next/(?:static|image)|\.well-known|cdn-cgi)(?:/|$)")
_FILE_VIEWER_PATH = re.compile(r"/(?:wiki|blob)/")
"""An HTML page whose path ends in a file name, such as `/wiki/File:Cat.jpg`."""


def is_asset(path: str, from_access_log: bool = False) -> bool:
    """Return whether `path`, which has no query string, names an asset and not a page.

    An access log lists every file that was served, so more extensions count as assets when
    `from_access_log` is true. A tracker event declares itself a page view, so an ambiguous path such as
    `/topics/node.js` is then treated as a page.
    """
    if from_access_log and _INFRASTRUCTURE_PATH.match(path):
        return True
    extension = path.rpartition(".")[2].lower()
    if extension not in _ACCESS_LOG_ASSET_EXTENSIONS or _FILE_VIEWER_PATH.search(path):
        return False
    return (
        from_access_log
        or extension in _ASSET_EXTENSIONS
        or (extension == "js" and _SCRIPT_PATH.search(path) is not None)
    )
