"""What a model is told of the tools' arguments. It pays for this in every call, so a plain name has no entry."""

from typing import Any

from natsbus.core.terms import KINDS, OUTCOMES, PRIORITIES, TYPES


def _about(description: str, *values: str) -> dict[str, Any]:
    """The values are those to offer. Other spellings of them are accepted all the same."""
    return {"description": description, "enum": list(values)} if values else {"description": description}


_ARGUMENTS = {
    "after": _about("task_ids that must be done first"),
    "allow_unknown": _about("Send to an unknown agent"),
    "base": _about("Git ref to start from"),
    "choices": _about("Up to 3 answers to offer"),
    "context_refs": _about("Paths or URLs to mention"),
    "details": _about("Any JSON to attach"),
    "duration": _about("Like 30m (default) or 2h"),
    "esito": _about("Old name of outcome", "chiuso", "riarma", "letto", "risposto"),
    "expect_result": _about("Old form of kind"),
    "files": _about("Workspace paths to attach"),
    "gather": _about("Wake me once, at the last result"),
    "globs": _about("Files, folders or globs"),
    "hand_to": _about("Address to pass the task to"),
    "in_reply_to": _about("A message_id"),
    "intent": _about("Optional free label"),
    "key": _about("Makes a repeat safe"),
    "kind": _about("delegation: you want a result", *KINDS.words),
    "mentions_only": _about("Only mentions wake you"),
    "notices": _about("Close all notices"),
    "offset": _about("Continue after a cut"),
    "onto": _about("Branch to merge the work into"),
    "outcome": _about("Default done. rearm: await another result. read: only file it", *OUTCOMES.words),
    "pin": _about("Pin the post in its #channel"),
    "priority": _about("high interrupts work; urgent also wakes", *PRIORITIES.words),
    "query": _about("Words to search for"),
    "requires_response": _about("Ask for a reply to a notice"),
    "response_by": _about("Deadline, like 2h or a date"),
    "review": _about("Model that must approve the diff"),
    "role": _about("Your role"),
    "since": _about("Like 2h, 3d or a date"),
    "state": _about("How to file it", "done", "read"),
    "summary": _about("The whole text"),
    "swarm": _about("Namespace"),
    "tail": _about("Old posts to show"),
    "tasks": _about("task_ids to wait for"),
    "test": _about("Command that must pass"),
    "until": _about("A date"),
    "wait_sec": _about("Block for mail, up to 600"),
    "bus_close.note": _about("Told to the other side"),
    "bus_gestisci.esito": _about("close, rearm, read or replied", "chiuso", "riarma", "letto", "risposto"),
    "bus_inbox.all_sessions": _about("Of your agent"),
    "bus_join.model": _about("Your model"),
    "bus_reply.message_type": _about("Default response", "response", "question"),
    "bus_reply.status": _about(
        "Of a task; default done. in_progress: only a note", "done", "in_progress", "failed", "declined", "rework"
    ),
    "bus_reserve.note": _about("Why"),
    "bus_reserve.release": _about("Free the globs, or all yours"),
    "bus_send.message_type": _about("Default request", *TYPES.words),
    "bus_send.model": _about("A job's models by preference: A,B"),
    "bus_send.task_id": _about("A name for the task"),
    "bus_send.to": _about("agent/session, agent, agent/*, #channel, owner"),
}


def told_of(tool: str, argument: str) -> dict[str, Any]:
    """The keys to add to an argument's schema. The chat tools describe their own."""
    if not tool.startswith("bus_"):
        return {}
    return _ARGUMENTS.get(f"{tool}.{argument}") or _ARGUMENTS.get(argument, {})
