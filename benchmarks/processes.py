"""What the benchmarks of whole processes share."""

import sys
from pathlib import Path

from tests.rig import finished

SCRIPT = [Path(sys.executable).with_name("natsbus")]
"""The installed command."""


def run(rig, *arguments, program=SCRIPT, stdin=b"", silent=False, **options):
    """A call that starts a process and waits for it to succeed."""

    async def call():
        done = await finished(await rig.spawn(*arguments, program=program, **options), stdin)
        assert done.returncode == 0, done
        assert not silent or done.stdout == done.stderr == "", done
        return done

    return call


def bare_python(rig):
    return run(rig, "-c", "pass", program=[sys.executable])
