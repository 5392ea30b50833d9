"""How soon a usage limit in a transcript stalls its task, and what watching many transcripts costs the node."""

import asyncio
import json
import time

from benchmarks.harness import TEXT, cpu_sec, running_rig
from natsbus.core import times
from tests.tasks import delegate, wake

SESSIONS = 30
WATCH_SEC = 30
LINE = json.dumps({"type": "response_item", "payload": {"text": "x" * 5000}}) + "\n"


async def in_a_turn(rig, number):
    """A session of Codex, whose failures only its transcript tells of."""
    transcript = rig.cwd / f"{number}.jsonl"
    transcript.write_text(LINE * 2000)
    payload = json.dumps({"session_id": f"s{number}", "transcript_path": str(transcript)}).encode()
    address = f"kai/worker-{number}"
    await rig.cli("hook", "prompt", "--client", "codex", "--as", address, stdin=payload)
    return address, transcript


def append(transcript, line):
    with transcript.open("a") as file:
        file.write(line)


async def share_of_core(rig, transcripts):
    """Each transcript grows by a line a second."""
    node = rig.files.node.pid()
    before = cpu_sec(node)
    for _ in range(WATCH_SEC):
        for transcript in transcripts:
            append(transcript, LINE)
        await asyncio.sleep(1)
    return 100 * (cpu_sec(node) - before) / WATCH_SEC


async def lateness(lead, address, transcript):
    task = await delegate(lead, address, TEXT)
    waking = asyncio.create_task(wake(lead))
    await asyncio.sleep(1.07)  # Each round meets the node at another point of its tick.
    began = time.time()
    error = {"message": "No", "codex_error_info": "usage_limit_exceeded"}
    line = {"type": "event_msg", "timestamp": times.stamp(began), "payload": {"type": "task_complete", "error": error}}
    append(transcript, json.dumps(line) + "\n")
    assert (await waking).reason == "limited"
    late = time.time() - began
    await lead.cancel(task.task_id)
    return late


async def measure(report):
    async with running_rig() as rig:
        lead = await rig.bus("alita/lead")
        await asyncio.sleep(10)  # The node loads its tools.
        without = await share_of_core(rig, [])
        sessions = [await in_a_turn(rig, number) for number in range(SESSIONS)]
        await asyncio.sleep(3)
        watching = await share_of_core(rig, [transcript for _, transcript in sessions])
        report.figure(f"Watching {SESSIONS} growing transcripts", watching - without, "% of a core", 1, digits=2)
        slowest = max([await lateness(lead, address, transcript) for address, transcript in sessions[:10]])
        report.figure("From a limit to the delegator's wake, the slowest of 10", slowest, "s", 2, digits=2)
