"""From a send to its agent's process starting, and what a webhook that hangs adds to a send."""

import asyncio
import os

from benchmarks.harness import TEXT, bare_stream, medians, running_rig
from tests.rig import until


async def starting(report):
    async with running_rig() as rig:
        _, jetstream = await bare_stream(rig)
        sender = await rig.bus("alita/work-hub")
        # The agent's first act is to write to a pipe that this process reads.
        os.mkfifo(pipe := rig.cwd / "started")
        reader, started = os.open(pipe, os.O_RDWR), asyncio.Queue()
        asyncio.get_running_loop().add_reader(reader, lambda: started.put_nowait(os.read(reader, 1)))
        await rig.cli("register", "scillm", rig.cwd)
        await rig.cli("dispatch", "allow", "scillm", "--from", "alita")
        await rig.cli("dispatch", "model", "sonnet", "--", "sh", "-c", "echo > started")
        await rig.cli("dispatch", "start")
        tasks = []

        async def job():
            sent, _ = await asyncio.gather(sender.send("scillm", TEXT, type="request"), started.get())
            tasks.append(sent.task_id)

        async def settle():
            while tasks:
                (result,) = (await sender.inbox(wait_sec=30)).messages
                await sender.close(result.id, task_id=tasks.pop())
            await asyncio.sleep(0.05)

        bare, ours = await medians(60, lambda: jetstream.publish("bare.kai", TEXT.encode()), job, pause=settle)
        asyncio.get_running_loop().remove_reader(reader)
        os.close(reader)
        report.ratio("From a send to its agent's process running", ours, "a bare JetStream publish", bare, 20)


async def hanging(report):
    calls = []
    receiver = await asyncio.start_server(lambda _, writer: calls.append(writer), "127.0.0.1", 0)
    async with running_rig() as hooked, running_rig() as plain:
        url = f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}/"
        await hooked.cli("triage", "webhook-add", "--url", url)
        one, other = await hooked.bus("alita/work-hub"), await plain.bus("alita/work-hub")
        await one.send("kai", TEXT)
        await until(lambda: calls)
        ours, without = await medians(500, lambda: one.send("kai", TEXT), lambda: other.send("kai", TEXT))
        report.ratio("A send while a webhook hangs", ours, "a send with no webhook", without, 1.1)
    receiver.close()
    for writer in calls:
        writer.close()


async def measure(report):
    await starting(report)
    await hanging(report)
