"""`natsbus webhook`: where the node posts its events. It works with the bus down."""

from contextlib import suppress
from typing import Annotated

import typer

from natsbus.cli.common import Json, on_host
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core.errors import Refused, Unreachable
from natsbus.home.surroundings import own_home
from natsbus.outbound import signing, webhooks
from natsbus.outbound.settings import EVENTS, Webhook, webhook_url
from natsbus.runners.jobs import config, edits

commands = typer.Typer(help="Post the bus's events to a web address.", no_args_is_help=True)

Address = Annotated[str | None, typer.Argument(metavar="URL", help="The address that events are posted to.")]
AddressOption = Annotated[str | None, typer.Option("--url", metavar="URL", help="The same, as an option.")]


@commands.command()
def add(
    address: Address = None,
    url: AddressOption = None,
    events: Annotated[
        list[str] | None, typer.Option(metavar="E", help=f"Of {', '.join(EVENTS.words)}; all by default.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Post events to an address, and print the secret that signs them. Repeat it to change the events."""
    webhook = Webhook(url=webhook_url(_one_address(address, url)), events=_events(events))
    secret = edits.add_webhook(own_home(), webhook)
    standard_secret = signing.standard_secret(secret)
    _announce(webhook.url)
    if as_json:
        print_json({**webhook.model_dump(), "secret": secret, "standard_secret": standard_secret})
        return
    say(f"posting {', '.join(webhook.events)} to {webhook.url}")
    say(f"secret: {secret}")
    say(f"for a Standard Webhooks library: {standard_secret}")
    remark("Check each call with such a library, which refuses an old one, or else check X-Natsbus-Signature.")


@commands.command()
def remove(address: Address = None, url: AddressOption = None, as_json: Json = False) -> None:
    """Stop posting to an address."""
    url = _one_address(address, url)
    edits.remove_webhook(own_home(), url)
    _announce(None)
    if as_json:
        print_json({"url": url})
    else:
        say(f"no longer posting to {url}")


@commands.command("list")
def list_(as_json: Json = False) -> None:
    """List the webhooks."""
    found = config.load(own_home()).webhooks
    if as_json:
        print_json({"webhooks": [webhook.model_dump() for webhook in found]})
    else:
        rows = ((webhook.url, ", ".join(webhook.events)) for webhook in found)
        table(("url", "events"), rows, "No webhooks. Add one: natsbus webhook add URL")


def _one_address(argument: str | None, option: str | None) -> str:
    addresses = {typed.strip() for typed in (argument, option) if typed is not None}
    if len(addresses) != 1:
        raise Refused("Name one address, such as https://example.org/hook.")
    return addresses.pop()


def _events(typed: list[str] | None) -> list[str]:
    """The events that --events names. It may be repeated, and may hold several with commas or spaces between."""
    words = " ".join(typed or EVENTS.words).replace(",", " ").split()
    if not words:
        raise Refused(f"--events is empty. Name some of {', '.join(EVENTS.words)}.")
    return list(dict.fromkeys(EVENTS.parse(word) for word in words))


def _announce(added: str | None) -> None:
    """Tell a running node that the webhooks have changed."""
    with suppress(Unreachable):  # A node reads the file when it starts.
        on_host(lambda host: webhooks.announce(host, added))
