"""The sender's side of a job: routing, triage, and a word on what will become of it."""

from typing import Any, NamedTuple

from natsbus.dispatch import admission, config, triage, words
from natsbus.dispatch.admission import JOB_TYPES, Wishes
from natsbus.dispatch.files import DispatchFiles
from natsbus.dispatch.severity import LEVELS
from natsbus.errors import Refused
from natsbus.home.folder import Home
from natsbus.model.address import Address, Site
from natsbus.model.message import choose_kind
from natsbus.model.terms import PRIORITIES, TYPES
from natsbus.model.views import Sent


class Submitted(Sent):
    priority: str
    model: str | None = None
    triage: dict[str, Any] | None = None


class Submission(NamedTuple):
    text: str
    to: str
    priority: str
    wishes: Wishes | None
    """None if the message cannot become a job."""
    decision: triage.Decision

    @property
    def job(self) -> dict[str, Any] | None:
        return (self.wishes and self.wishes.model_dump(exclude_defaults=True)) or None

    def report(self, home: Home, site: Site, sender: Address, sent: Sent) -> Submitted:
        """Log the decision, and add it to the send's result."""
        if self.decision and not sent.duplicate:
            triage.record(home, self.decision | {"dry_run": sent.dry_run}, self.text, sent.id)
        wishes, to, warnings, notes = self.wishes, Address.exact(sent.to), list(sent.warnings), [sent.note]
        model = wishes.model or LEVELS[wishes.severity or "medium"].model if wishes and wishes.dispatch else None
        if wishes and wishes.test and (operators := words.SHELL_OPERATORS.intersection(words.split(wishes.test))):
            warnings.append(f"No shell runs the test, so {min(operators)} is a plain argument. Use a script.")
        if wishes and model and to.shared and not sent.duplicate:
            try:
                if _will_run(home, site, sender, to, wishes, model):
                    warnings = [warning for warning in warnings if not warning.startswith(f"{to} ")]
                    notes.append(f"It runs as a job, with {model}. Follow it: natsbus tasks --follow")
            except Refused as error:
                warnings.append(str(error))
        fields: dict[str, Any] = dict(sent) | {"warnings": warnings, "note": " ".join(filter(None, notes)) or None}
        return Submitted(**fields, priority=self.priority, model=model, triage=self.decision or None)


async def prepare(
    home: Home, text: str, to: str | None, message_type: str, kind: str | None, priority: str | None, **chosen: Any
) -> Submission:
    """`chosen` holds the fields of `Wishes`. What the sender chose wins over triage."""
    wishes, decision = Wishes.parse(chosen), triage.Decision()
    message_type, priority = TYPES.parse(message_type), priority and PRIORITIES.parse(priority)
    if to is None:
        decision = triage.route(home, text)
        to = str(decision["project"])
    delegated = message_type in JOB_TYPES and choose_kind(message_type, kind, None) == "delegation"
    if wishes.explicit and not delegated:
        raise Refused("--model, --timeout and --test are for jobs. Send a delegation, with --type bug or request.")
    if wishes.explicit and not Address.parse(to).shared:
        raise Refused(f"A job goes to a project, not to one session. Write --to {Address.parse(to).owner}.")
    if message_type in JOB_TYPES and wishes.triage:
        decision |= await triage.classify(home, text)
        decision |= {"priority": priority or decision["priority"], "model": wishes.model or decision["model"]}
        priority, wishes = decision["priority"], wishes.model_copy(update={"severity": decision["severity"]})
    return Submission(text, to, priority or "normal", wishes if delegated else None, decision)


def _will_run(home: Home, site: Site, sender: Address, to: Address, wishes: Wishes, model: str) -> bool:
    """Refuses with the reason why a job that the sender counts on will not run. Another host speaks for itself."""
    if not site.holds(to):
        return False
    settings = config.load(home)
    if not (wishes.explicit or to.agent in settings.allow):
        return False
    try:
        admission.check(settings, site, to.agent, sender, wishes.test)
        settings.command(model)
    except Refused as error:
        raise Refused(f"This will not run as a job, and stays ordinary mail. {error}") from None
    if not DispatchFiles(home).dispatcher.held():
        raise Refused("The dispatcher is not running, so the job waits. Start it: natsbus dispatch start")
    return True
