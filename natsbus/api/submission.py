"""One send as every face makes it: to one recipient or several, and with a word on whether it becomes a job.

It loads `jobs/` only for mail that could be a job, because a notice must start fast.
"""

from collections.abc import Sequence
from typing import NamedTuple

from natsbus.bus.channels import membership
from natsbus.bus.mail import recipients, sending
from natsbus.bus.mail.drafts import Draft, Outgoing
from natsbus.bus.session import Session
from natsbus.core.errors import Refused
from natsbus.core.message import Envelope
from natsbus.core.terms import JOB_TYPES, TYPES
from natsbus.core.views import Sent


class SendOptions(NamedTuple):
    """What belongs to the send as a whole, and not to its message. `Bus.send` explains the fields."""

    after: Sequence[str] = ()
    gather: bool = False
    pin: bool = False
    triage: bool = False


async def submit(session: Session, to: str | Sequence[str] | None, draft: Draft, options: SendOptions) -> Sent:
    has_job_type = TYPES.parse(draft.type) in JOB_TYPES
    if any(draft.code):
        draft = _with_checked_code(draft)
    if to is not None and not draft.job and not (has_job_type and options.triage):
        copies = await recipients.address(session, to, draft._replace(priority=draft.priority or "normal"))
        if not (has_job_type and any(copy.to.shared for copy in copies)):
            return _as_one(to, await _send(session, copies, options))

    from natsbus.runners.jobs import forecast

    submission = await forecast.prepare(session.host.home, to, draft, triage=options.triage)
    copies = await recipients.address(session, submission.to, submission.draft)
    forecasts = [submission.forecast(session, copy) for copy in copies]
    has_job = any(one.model for one in forecasts)
    sent = await _send(session, [one.copy for one in forecasts], options, has_job)
    home = session.host.home
    reports = [await submission.report(home, one, receipt) for one, receipt in zip(forecasts, sent, strict=True)]
    return _as_one(to, reports)


def _with_checked_code(draft: Draft) -> Draft:
    from natsbus.runners.finishing import options

    code = options.parse(draft.code)
    return draft._replace(code=code, warnings=(*draft.warnings, *options.warnings(code)))


async def _check_code(session: Session, copies: list[Outgoing]) -> None:
    from natsbus.runners.finishing import options

    for copy in copies:
        await options.check(session, copy.to, copy.draft)


async def check_successor(session: Session, delegation: Envelope) -> None:
    """A hand-over's options for its code must hold for the next executor, as if they were sent there."""
    if any(delegation.options):
        draft = Draft(delegation.summary, delegation.type, delegation.kind, task_id=delegation.task_id)
        await _check_code(
            session, [Outgoing(delegation.to, draft._replace(job=delegation.job, code=delegation.options))]
        )


async def _send_with_bases(session: Session, copies: list[Outgoing], options: SendOptions) -> list[Sent]:
    from natsbus.runners.commits import bases

    codes = [await bases.of_task(session, copy.to, copy.draft.code) for copy in copies]
    copies = [Outgoing(to, draft._replace(code=code)) for (to, draft), code in zip(copies, codes, strict=True)]
    sent = await sending.send(session, copies, after=options.after, gather=options.gather)
    return [
        one.model_copy(update={"warnings": [*one.warnings, *await bases.warnings(session, code, one)]})
        for one, code in zip(sent, codes, strict=True)
    ]


async def _send(session: Session, copies: list[Outgoing], options: SendOptions, has_job: bool = False) -> list[Sent]:
    if options.pin and not all(copy.to.channel for copy in copies):
        raise Refused("Only a channel has a pin. Send to #channel, or leave out pin.")
    if any(copies[0].draft.code):
        await _check_code(session, copies)
    if has_job or copies[0].draft.code.base_named:
        return await _send_with_bases(session, copies, options)
    sent = await sending.send(session, copies, after=options.after, gather=options.gather)
    if not options.pin or sent[0].dry_run:
        return sent
    return [await membership.pin(session.host, copy.to, post) for copy, post in zip(copies, sent, strict=True)]


def _as_one(to: str | Sequence[str] | None, sent: list[Sent]) -> Sent:
    """The first recipient's receipt. Where several were meant, it lists all and has all their warnings."""
    if not recipients.names_several(to):
        return sent[0]
    warnings = dict.fromkeys(warning for receipt in sent for warning in receipt.warnings)
    return sent[0].model_copy(update={"sent": sent, "warnings": list(warnings)})
