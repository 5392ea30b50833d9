"""Who may use the page. `natsbus ui` leaves a one-time code in the home, and the browser trades it for a pass.

A pass goes in a header and never in a cookie, which a browser would also send to every other port of 127.0.0.1.
"""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from natsbus.home.folder import Home, write_file

CODE_SEC = 600
PASS_SEC = 30 * 86400
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


def _code_file(home: Home, code: str) -> Path:
    return home.node_dir / "page-codes" / hashlib.sha256(code.encode(errors="replace")).hexdigest()


def link(home: Home) -> str:
    """An address that lets one browser in. The code is in its fragment, which no request carries."""
    code = secrets.token_urlsafe(18)
    path = _code_file(home, code)
    write_file(path, b"")
    for other in path.parent.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime > CODE_SEC:
                other.unlink()
    return f"http://127.0.0.1:{home.settings.http_port}/#code={code}"


def redeem(home: Home, code: str) -> bool:
    path = _code_file(home, code)
    try:
        made = path.stat().st_mtime
        path.unlink()
    except FileNotFoundError:
        return False
    return time.time() - made <= CODE_SEC


def new_pass(token: str, now: float) -> str:
    """Signed with the token, so it outlives the node and ends when the token changes."""
    return _signed(token, str(int(now + PASS_SEC)))


def _signed(token: str, until: str) -> str:
    return f"{until}.{hmac.new(token.encode(), f'page {until}'.encode(), 'sha256').hexdigest()}"


def admitted(authorization: str, token: str, now: float) -> bool:
    scheme, _, given = authorization.partition(" ")
    timed = re.match(r"([0-9]{1,12})\.", given)
    expected = _signed(token, timed[1]) if timed and int(timed[1]) > now else token
    return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), expected.encode())


def own_origin(headers: Mapping[str, str]) -> bool:
    """False for another site's request, and for a name that was pointed at this machine. Any port may be a tunnel."""
    host = headers.get("host", "").lower()
    return _LOOPBACK.fullmatch(host) is not None and headers.get("origin") in (None, f"http://{host}")
