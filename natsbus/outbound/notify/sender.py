"""The short process that delivers one notification. It alone imports Apprise, which knows the services.

Apprise blocks, logs URLs, and takes most of a second and 30 MB to load. A process of its own keeps all that out of the
node, and finishes a delivery even if the node dies. The delivery comes on standard input, since it holds the URL.
"""

import json
import os
import re
import signal
import sys
from contextlib import suppress
from typing import Any

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyFormat
from apprise.plugins import url_to_dict
from apprise.plugins.ntfy import NotifyNtfy

from natsbus.home import programs
from natsbus.outbound.notify.deliveries import GIVE_UP_SEC, Outcome

_ANSWER_SEC = 30
"""Apprise would give up after 4 seconds. A service that is merely slower than that would get every retry too."""
_NAMED_SERVERS = ("json", "jsons", "xml", "xmls", "form", "forms", "ntfy", "ntfys")
"""In the URLs of other services, a token may stand in the place of the host."""
_WITHOUT_MENTIONS = (*_NAMED_SERVERS, "mailto", "mailtos")
_START_OF_MENTION = re.compile(r"[@<!](?=\S)")
"""Every service's mentions have one of these, as `@here` and `<at>` do. Apprise takes even `!channel>` for one."""


def run() -> Outcome:
    """Do one delivery. Errors are left unsaid, because any of them may quote the URL."""
    signal.alarm(GIVE_UP_SEC)
    delivery = json.load(sys.stdin)
    if "command" in delivery:
        taken = programs.run(delivery["command"], None, _ANSWER_SEC).code == 0
        return _sign(delivery) if taken else Outcome.NOT_SHOWN
    service = _service(delivery["url"], delivery.get("options", {}))
    if service is None:
        return Outcome.BAD_URL
    if "body" not in delivery:
        print(json.dumps(_describe(delivery["url"], service)))
        return Outcome.DONE
    body = delivery["body"]
    if _scheme(delivery["url"]) not in _WITHOUT_MENTIONS:
        # The text looks the same with this character in it, and no service reads a mention there any more.
        body = _START_OF_MENTION.sub("\\g<0>\N{ZERO WIDTH SPACE}", body)
    # Naming the format has Apprise escape the text for a service that takes markup.
    result = Apprise(service).notify(body, delivery["title"], body_format=NotifyFormat.TEXT)
    return _sign(delivery) if result else Outcome.NOT_TAKEN


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def _sign(delivery: dict[str, Any]) -> Outcome:
    with suppress(OSError):  # A full disk is among the news, and must not turn its telling into a failure.
        os.write(sys.stdout.fileno(), delivery["receipt"].encode())
    return Outcome.DONE


def _service(url: str, options: dict[str, str]) -> NotifyBase | None:
    """Apprise's object for a URL. The `options` win over those in the URL."""
    parts = url_to_dict(url)  # type: ignore[no-untyped-call]
    if not parts:
        return None
    # With an image, the phone would fetch Apprise's logo from a third party.
    asset = AppriseAsset(app_id="natsbus", app_desc="natsbus", image_url_mask="", image_url_logo="", async_mode=False)
    service = Apprise.instantiate({"rto": _ANSWER_SEC} | parts | options, asset)
    if isinstance(service, NotifyNtfy) and not service.topics:
        return None
    return service


def _describe(url: str, service: NotifyBase) -> dict[str, Any]:
    """What may be shown of a URL, and for ntfy the parts that answers need."""
    scheme = _scheme(url)
    port = f":{service.port}" if service.port else ""
    label = f"{scheme}://****"
    if scheme in _NAMED_SERVERS and service.host:
        label = f"{scheme}://{service.host}{port}/****"
    if not isinstance(service, NotifyNtfy):
        return {"label": label}
    server = service.cloud_notify_url
    if service.host:
        server = f"{'https' if service.secure else 'http'}://{service.host}{port}"
    login = service.request_auth
    if service.token:  # ntfy takes a token as the password of an empty name.
        login = ("", service.token)
    ntfy = {"server": server, "topics": service.topics, "login": login, "verify": service.verify_certificate}
    return {"label": label, "ntfy": ntfy}
