"""The one place that every request passes. A route is closed unless its handler is named as public."""

from collections.abc import Callable, Collection
from typing import Any

from tornado import web
from tornado.httputil import HTTPHeaders, HTTPServerRequest

from sweepery.monitor.login import Login, is_cross_site_change

_NO_LOGIN = "This needs the monitor's login. `sweepery monitor` says what it is when it starts.\n"
_CROSS_SITE = "A change cannot be asked for from another site's page.\n"
_HEADERS = {
    # Flower's own pages have inline scripts. Ours send a stricter policy.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data:; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Gate:
    def __init__(
        self,
        application: web.Application,
        route: Callable[[HTTPServerRequest], Any],
        login: Login,
        public: Collection[type],
        url_prefix: str,
    ) -> None:
        self._application = application
        self._route = route
        self._login = login
        self._public = public
        self._prefix = url_prefix
        application.add_transform(_SafeHeaders)

    def find_handler(self, request: HTTPServerRequest) -> Any:
        if request.path == self._prefix:
            request.path += "/"
        elif not request.path.startswith(f"{self._prefix}/"):  # some proxies take the prefix off
            request.path = self._prefix + request.path
        found = self._route(request)
        if found.handler_class in self._public and (found.stream_request_body or not _has_body(request)):
            return found
        if not self._login.admits(request):
            return self._application.get_handler_delegate(request, _Refusal, {"status": 401, "text": _NO_LOGIN})
        if is_cross_site_change(request):
            return self._application.get_handler_delegate(request, _Refusal, {"status": 403, "text": _CROSS_SITE})
        return found


def _has_body(request: HTTPServerRequest) -> bool:
    """Whether the request has a body. Tornado holds a whole body in memory, unless the handler streams it."""
    return "Transfer-Encoding" in request.headers or request.headers.get("Content-Length", "0") != "0"


@web.stream_request_body
class _Refusal(web.RequestHandler):
    """Refuses a request before its body is read, so that a stranger cannot fill the memory."""

    def data_received(self, chunk: bytes) -> None:
        """Drop the request's body."""

    def initialize(self, status: int, text: str) -> None:
        self._status, self._text = status, text

    def check_xsrf_cookie(self) -> None:
        """Skip Tornado's check, since a refusal changes nothing."""

    def prepare(self) -> None:
        self.set_status(self._status)
        self.set_header("Content-Type", "text/plain; charset=UTF-8")
        if self._status == 401:
            self.set_header("WWW-Authenticate", 'Basic realm="Sweepery"')
        self.finish(self._text)


class _SafeHeaders(web.OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        for name, value in _HEADERS.items():
            if name not in headers and status_code != 304:  # which would replace the policy of the cached page
                headers[name] = value
        return status_code, headers, chunk
