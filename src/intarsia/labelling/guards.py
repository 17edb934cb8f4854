"""Who may talk to the server: only the user's own browser, on the page that the printed address opened."""

import hmac
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import Forbidden
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.sansio.utils import host_is_trusted

LOOPBACK = "127.0.0.1"
HOST_NAMES = (LOOPBACK, "localhost")  # on any port, since a tunnel may give the page another
MOST_UPLOAD_BYTES = 128 << 20
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
REFUSAL = "Open the whole address that `intarsia label` printed. It changes each time that the command starts."


def guarded(app: WSGIApplication, token: str) -> WSGIApplication:
    """The application at `/TOKEN/`, with every other request refused.

    The token is in the path and not in a cookie, which the browser would also send to every other local port.

    Args:
        app: The application.
        token: The secret.
    """
    refuse = Forbidden(REFUSAL)
    mounted = DispatcherMiddleware(refuse, {f"/{token}": app})

    def guard(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        host = environ.get("HTTP_HOST", "")
        own_origin = f"http://{host}"
        given_token = environ.get("PATH_INFO", "").removeprefix("/").partition("/")[0]
        is_allowed = (
            host_is_trusted(host, HOST_NAMES)  # another site's name can be made to lead to this machine
            and environ.get("HTTP_ORIGIN", own_origin) == own_origin
            and hmac.compare_digest(given_token.encode(), token.encode())
        )
        return (mounted if is_allowed else refuse)(environ, start_response)

    return guard
