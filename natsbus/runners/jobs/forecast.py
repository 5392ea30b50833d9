"""The sender's side of a job: routing, triage, and a word on what will become of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from natsbus.bus.mail.drafts import Draft, Outgoing
from natsbus.bus.session import Session
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.terms import JOB_TYPES, PRIORITIES, TYPES
from natsbus.core.views import Sent
from natsbus.home.folder import Home
from natsbus.runners.finishing import plans
from natsbus.runners.jobs import admission, config
from natsbus.runners.jobs.admission import JobOptions
from natsbus.runners.jobs.triage import decisions

_FOLLOW = "Follow the job: natsbus tasks --follow"


class Submitted(Sent):
    """A send that was routed or rated."""

    priority: str
    model: str | None = None
    triage: dict[str, Any] | None = None


class Forecast(NamedTuple):
    copy: Outgoing
    """The draft carries the warnings, and says whether a dispatcher will take it."""
    model: str | None = None
    """None unless it could become a job."""
    note: str | None = None


class Submission(NamedTuple):
    to: str | Sequence[str]
    draft: Draft
    options: JobOptions
    decision: decisions.Decision
    rated: bool
    """Whether the sender asked for routing or triage, and so gets their result."""

    def forecast(self, session: Session, copy: Outgoing) -> Forecast:
        """What will become of the message in this box."""
        options = self.options
        site = session.host.site
        to = copy.to
        code = self.draft.code
        is_explicit = options.explicit or code.is_explicit
        warnings = []
        delegated = TYPES.parse(self.draft.type) in JOB_TYPES and self.draft.delegation
        model = None
        if delegated and options.dispatch and to.shared:
            model = decisions.for_job(options, self.draft.summary)["model"]
        note = None
        runs_here: bool | None = False
        if model is None:
            if (options.model or options.timeout_min) and options.dispatch:
                warnings.append(f"This is no job, so nothing runs. A job is a bug or request with --to {to.owner}.")
        elif not site.holds(to):
            runs_here = None
            if is_explicit:
                note = f"It runs as a job if {site.host_of(to)} allows it. {_FOLLOW}"
        elif is_explicit or to.agent in config.load(session.host.home).allow:
            try:
                runs_here = _will_run(session, to, code, model)
            except Refused as error:
                warnings.append(str(error))
        if runs_here:
            note = f"It would run with {model}." if self.draft.dry_run else f"It runs with {model}. {_FOLLOW}"
        draft = copy.draft._replace(warnings=(*copy.draft.warnings, *warnings), runs_as_job=runs_here)
        return Forecast(Outgoing(to, draft), model, note)

    async def report(self, home: Home, forecast: Forecast, sent: Sent) -> Sent:
        """Log the decision, and add it to the send's result."""
        if self.decision and not sent.duplicate:
            await decisions.record(home, self.decision | {"dry_run": sent.dry_run}, self.draft.summary, sent.id)
        if not sent.note:  # Otherwise it is a duplicate or is held, and nothing runs now.
            sent = sent.model_copy(update={"note": forecast.note})
        if not self.rated:
            return sent
        return Submitted(**dict(sent), priority=self.draft.priority, model=forecast.model, triage=self.decision or None)


async def prepare(home: Home, to: str | Sequence[str] | None, draft: Draft, *, triage: bool) -> Submission:
    """Route a message that has no recipient, and with `triage` rate it. What the sender chose wins over both."""
    try:
        options = JobOptions.parse(draft.job)
    except Refused as error:
        if triage:
            raise
        # A program may send any options. The dispatcher refuses the job, and it stays ordinary mail.
        options = JobOptions.parse({"dispatch": False})
        draft = draft._replace(warnings=(f"This will not run as a job. {error}",))
    priority = PRIORITIES.parse(draft.priority) if draft.priority else None
    decision = decisions.Decision()
    rated = triage or to is None
    if to is None:
        decision = await decisions.route(home, draft.summary)
        to = str(decision["project"])
    if triage and options.triage and TYPES.parse(draft.type) in JOB_TYPES:
        decision |= await decisions.classify(home, draft.summary)
        priority = priority or decision["priority"]
        decision |= {"priority": priority, "model": options.model or decision["model"]}
        options = options.model_copy(update={"severity": decision["severity"]})
    job = options.model_dump(exclude_defaults=True) if triage else draft.job
    return Submission(to, draft._replace(priority=priority or "normal", job=job or None), options, decision, rated)


def _will_run(session: Session, to: Address, code: Code, model: str) -> bool:
    """Refuses with the reason why a job that the sender counts on will not run on this host."""
    home = session.host.home
    settings = config.load(home)
    try:
        admission.check(settings, session.host.site, to.agent, session.me, plans.other_test(home, to.agent, code))
        settings.require(model)
    except Refused as error:
        raise Refused(f"As things stand, this will not run as a job, and stays ordinary mail. {error}") from None
    if not home.dispatcher.held():
        raise Refused("The dispatcher is not running, so the job waits. Start it: natsbus dispatch start")
    return True
