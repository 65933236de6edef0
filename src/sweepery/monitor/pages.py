"""The pages. Each is an empty frame, which its script fills from the JSON API, as text and never as markup."""

import asyncio
import functools
import gzip
import importlib.metadata
from pathlib import Path

from tornado import web

from sweepery.monitor.flower_internals import FlowerPage, Route

_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "base-uri 'none'; frame-ancestors 'self'"
)


class TemplateHandler(FlowerPage):
    def initialize(self, template: str) -> None:
        self._template = template

    def get(self, name: str = "", index: str = "") -> None:
        self.set_header("Content-Security-Policy", _POLICY)
        self.render(self._template, name=name, index=index, owner=self.get_query_argument("owner", "", strip=False))


class Asset(web.StaticFileHandler):
    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")  # checked each time, so that an upgrade shows


class Plotly(web.RequestHandler):
    """Serves Plotly's script. The address holds its version, so that browsers can keep it."""

    async def get(self) -> None:
        self.set_header("Content-Type", "text/javascript; charset=UTF-8")
        self.set_header("Cache-Control", "max-age=31536000, immutable")
        content = await asyncio.to_thread(_compressed_plotly)
        if "gzip" in self.request.headers.get("Accept-Encoding", ""):
            self.set_header("Content-Encoding", "gzip")
        else:
            content = await asyncio.to_thread(gzip.decompress, content)
        self.finish(content)


@functools.cache
def _compressed_plotly() -> bytes:
    bundle = importlib.metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return gzip.compress(Path(str(bundle)).read_bytes(), 6)


def routes(url_prefix: str) -> list[Route]:
    return [
        ("/", web.RedirectHandler, {"url": f"{url_prefix}/batches", "permanent": False}),
        ("/batches/?", TemplateHandler, {"template": "batches.html"}),
        ("/batches/([^/]+)", TemplateHandler, {"template": "batch.html"}),
        (r"/batches/([^/]+)/points/(\d+)", TemplateHandler, {"template": "point.html"}),
        ("/pilots", TemplateHandler, {"template": "pilots.html"}),
    ]


def assets() -> list[Route]:
    return [
        (r"/assets/plotly-[\w.]+\.js", Plotly, {}),
        (r"/assets/([\w-]+\.(?:js|css))", Asset, {"path": str(Path(__file__).with_name("assets"))}),
    ]


def settings(url_prefix: str) -> dict[str, str]:
    return {"plotly": f"{url_prefix}/assets/plotly-{importlib.metadata.version('plotly')}.js"}
