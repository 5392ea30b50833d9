"""The bus at its limits."""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.harness import running_rig, timed
from natsbus.bus import reservations
from natsbus.core.globs import MAX_GLOBS
from natsbus.home.repository import Repository
from tests import bulk
from tests.rig import finished

KAI = "kai/noi-calendar"
ALITA = "alita/work-hub"
FLOOD = 8000
SCRIPT = [Path(sys.executable).with_name("natsbus")]
GLOB_SHAPES = ("src/m{}/**", "src/m{}/f{}.py", "**/f{}.*", "*/*/[e-g]{}.p?")


async def run(rig, *args, code=0):
    done = await finished(await rig.spawn(*args, program=SCRIPT), b"{}")
    assert done.returncode == code, done
    return done


async def many_reservations(report):
    numbers = range(1000, 2000)
    globs = [GLOB_SHAPES[number % 4].format(number, number) for number in numbers]
    files = [f"src/m{number}/f{number}.py" for number in numbers]
    async with running_rig() as rig:
        kai = await rig.bus(KAI)
        folder = rig.cwd.resolve()
        repository = Repository(folder, folder, folder, rig.home.caller)
        for start in range(0, len(globs), MAX_GLOBS):
            await reservations.reserve(kai.session, repository, globs[start : start + MAX_GLOBS])

        async def check():
            done = await run(rig, "reservations", "--as", ALITA, "--check", *files, code=1)
            assert len(done.stdout.splitlines()) == len(files)

        seconds = statistics.median([await timed(check) for _ in range(5)])
    report.figure("`reservations --check`, 1,000 files against 1,000 globs, whole process", seconds, "s", 1, digits=2)


async def large_messages(report):
    for shape in bulk.SHAPES:
        async with running_rig() as rig:
            mail = await bulk.fill(rig, 50, shape)
            peaks = {name: await bulk.peak_mb(rig, *args) for name, args in bulk.commands(mail).items()}
            print(shape, {name: round(peak) for name, peak in peaks.items()}, file=sys.stderr)
            worst = max(peaks, key=peaks.get)
            what = f"The most memory of {len(peaks)} listings of 50 messages of 3.9 MB, {shape} (`{worst}`)"
            report.figure(what, peaks[worst], "MB", 100)
            held = max([await bulk.held_mb(call) for call in (await bulk.served_calls(rig, mail)).values()])
            report.figure("The most that a tool or a query of the page allocates for them", held, "MB")


async def flood(report):
    """Send and read, again and again, until a burst of plain publishes to another box has become mail."""
    async with running_rig() as rig:
        alita = await rig.bus(ALITA)
        kai = await rig.bus(KAI)
        mail = alita.session.host.store.mail
        plain = await rig.plain()
        began = time.perf_counter()
        for number in range(FLOOD):
            await plain.publish("bus.vera.logs", b"tick %d" % number)
        sends = []
        reads = []
        while await mail.last_seq() < FLOOD + len(sends):
            sends.append(await timed(lambda: alita.send(KAI, "hi")))
            reads.append(await timed(kai.inbox))
        seconds = time.perf_counter() - began
    report.figure(f"The worst of {len(sends)} sends during {FLOOD:,} plain publishes", max(sends), "s", digits=2)
    report.figure("The worst listing of an inbox meanwhile", max(reads), "s", digits=2)
    report.figure("Until all of those publishes were mail", seconds, "s", digits=1)


async def measure(report):
    await flood(report)
    await large_messages(report)
    await many_reservations(report)
