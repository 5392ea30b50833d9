"""The library's methods that store a message."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from natsbus.api.part import Part, several
from natsbus.api.submission import SendOptions, check_successor, submit
from natsbus.bus.mail import answering, handover, listing, sending
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session, check_wait
from natsbus.core.code import Code
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.views import Attachment, Sent


class Sending(Part):
    async def send(
        self,
        to: str | Sequence[str] | None,
        summary: str,
        *,
        type: str = "info",
        kind: str | None = None,
        expect_result: bool | None = None,
        priority: str | None = "normal",
        intent: str | None = None,
        details: Mapping[str, Any] | None = None,
        context_refs: Sequence[Any] = (),
        files: Sequence[Attachment] = (),
        thread_id: str | None = None,
        in_reply_to: str | None = None,
        task_id: str | None = None,
        requires_response: bool = False,
        response_by: str | datetime | None = None,
        job: Mapping[str, Any] | None = None,
        key: str | None = None,
        allow_unknown: bool = False,
        dry_run: bool = False,
        wait_sec: float | None = None,
        after: Sequence[str] = (),
        gather: bool = False,
        pin: bool = False,
        triage: bool = False,
        choices: Sequence[str] = (),
        test: str | None = None,
        no_test: bool = False,
        review: str | None = None,
        onto: str | None = None,
        base: str | None = None,
        by_tool: bool = False,
    ) -> Sent:
        """Store a message. It is on disk when this returns.

        Args:
            to: An address, `owner`, a `#channel`, `agent/*` for the agent's other live sessions, or a list of up to 50.
                Each gets a message of its own. With None, the file paths in the text choose a project.
            summary: The text.
            type: `request`, `brief`, `handoff`, `bug`, `question`, `response`, `event`, `info` or `chat`.
            kind: `delegation` starts a task, and `notice` does not. A `bug` or a `request` is a delegation unless
                this says otherwise, and so is a message with `after`, `gather`, `test`, `base`, `review` or `onto`.
            expect_result: Another way to give the kind.
            priority: `low`, `normal`, `high` or `urgent`. None leaves it to triage.
            intent: A short label for the purpose.
            details: A JSON object.
            context_refs: Paths or other references. Their content does not travel.
            files: Text files whose content travels.
            thread_id: The thread to add it to.
            in_reply_to: The id of the message that it answers.
            task_id: For a delegation, a name for its task. For a question or a response, the task that it is about.
            requires_response: Tells the recipient that an answer is expected.
            response_by: The deadline: a `datetime`, a duration such as `2h`, or a date.
            job: Options for the dispatcher: `model`, `timeout_min`, `dispatch` and `triage`. `test` may be here too.
            key: Sends with the same key and recipient are stored once.
            allow_unknown: Send although the agent or the host is unknown.
            dry_run: Check everything, and store nothing.
            wait_sec: With any value, even 0, the result lists the caller's unread mail, after waiting up to that
                long for an answer. At most 600.
            after: Up to 50 of the agent's tasks. The new one is held until they are done, and gets their results.
            gather: The recipients' good results wake the caller once, with the last.
            pin: Make a post its channel's pin.
            triage: Rate a bug or a request now, and not only when a dispatcher takes it.
            choices: Up to 3 answers to offer, of up to 80 characters each. They make an `info` a `question`.
            test: The command that must pass before the task is done, in place of the project's.
            no_test: Leave out the project's test.
            review: The model of the executor's host that must approve the work.
            onto: The branch that the work lands on, on the executor's host.
            base: The commit to start from, in the caller's repository. By default it is the caller's HEAD, if that is
                in a clone of the project.
            by_tool: A model chose `onto` without a prompt, so it may only be a new branch or one that natsbus made.

        Returns:
            The id, the task's id, and warnings if the message may not be seen soon.

        Raises:
            NotFound: An agent, a host or a task is unknown. Nothing was sent to anybody.
            Refused: The roster forbids the route, `after` has a cycle, the message is over 4 MiB, or its executor
                may not or cannot have that `test`, `review` or `onto`.
            StoreFull: There is no room.
            Unreachable: If it is `uncertain`, repeat the send only with its `key`.
        """
        if test is None and job and isinstance(job.get("test"), str):
            test = job["test"]
            job = {name: value for name, value in job.items() if name != "test"}
        code = Code.typed(test, no_test, review, onto, base)._replace(by_tool=by_tool and bool(onto))
        if (after or gather or code.is_explicit) and kind is None and expect_result is None:
            kind = "delegation"
        if choices and type == "info":
            type = "question"
        draft = Draft(
            summary=summary,
            type=type,
            kind=kind,
            expect_result=expect_result,
            priority=priority or "",
            intent=intent,
            details=details,
            context_refs=several(context_refs),
            files=[file.model_dump() for file in files],
            thread_id=thread_id,
            in_reply_to=in_reply_to,
            task_id=task_id,
            requires_response=requires_response,
            response_by=response_by,
            job=job,
            code=code,
            choices=several(choices),
            key=key,
            allow_unknown=allow_unknown,
            dry_run=dry_run,
        )
        options = SendOptions(after=several(after), gather=gather, pin=pin, triage=triage)
        return await self._send(lambda session: submit(session, to, draft, options), key, wait_sec)

    async def reply(
        self,
        message_id: str,
        summary: str,
        *,
        type: str | None = "response",
        details: Mapping[str, Any] | None = None,
        task_id: str | None = None,
        key: str | None = None,
        wait_sec: float | None = None,
        status: str | None = None,
        hand_to: str | None = None,
        choices: Sequence[str] = (),
        files: Sequence[Attachment] = (),
    ) -> Sent:
        """Answer a message, report on a task, or hand it over.

        Args:
            message_id: The message, or a task's id.
            summary: The text.
            type: A `response` closes the message, and is a delegation's result. A `question` leaves it open. With
                None, a reply to an open delegation is a question and any other a response.
            details: A JSON object.
            task_id: Attaches the exchange to one of the caller's waits.
            key: Replies with the same key are stored once.
            wait_sec: As for `send`.
            status: `in_progress` puts the text on the delegator's wait, sends nothing and ends nothing. `done`,
                `failed` and `declined` end the task. With `rework` its delegator sends a result back, and the task goes
                on with the same executor and branch.
            hand_to: The task's next executor, who gets it with the text as a note. Its executor and its delegator
                may hand it over.
            choices: As for `send`. They make the reply a question.
            files: Text files whose content travels. Progress and a hand-over take none.

        Returns:
            The reply, or for progress the delegation. After a hand-over it is the new delegation.

        Raises:
            NotFound: There is no such message.
            Refused: Another session has claimed the task, it has ended, or `hand_to` cannot take it.
            Unreachable: As for `send`.
        """
        if choices:
            type = "question"
        if hand_to and (status or type == "question"):
            raise Refused("A hand-over has no status and is no question. Give hand_to alone.")
        if hand_to and files:
            raise Refused("A hand-over carries no new files. Send them to the new executor afterwards.")
        if status and type == "question":
            raise Refused("A question has no status. Ask it without one, or report the status in a reply of its own.")
        draft = Draft(summary, type or "response", details=details, task_id=task_id, key=key, status=status)
        draft = draft._replace(choices=several(choices), files=[file.model_dump() for file in files])

        async def reply(session: Session) -> Sent:
            if hand_to:
                return await handover.hand_over(session, message_id, hand_to, summary, check_successor)
            if str(status).strip().lower() == "rework":
                from natsbus.api import rework

                return await rework.send_back(session, message_id, draft)
            return await answering.reply(session, message_id, draft, choose_type=not type)

        return await self._send(reply, key, wait_sec)

    async def _send(self, store: Callable[[Session], Awaitable[Sent]], key: str | None, wait_sec: float | None) -> Sent:
        check_wait(wait_sec or 0)
        try:
            sent = await store(await self._ready())
        except Unreachable as error:
            raise sending.failed_early(self.session.attempt, error, key) from None
        if wait_sec is not None and not sent.dry_run:
            with suppress(Unreachable):  # The send stands, and must not be reported as failed.
                return await listing.follow_up(self.session, sent, wait_sec)
        return sent
