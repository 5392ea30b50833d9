"""A scripted stand-in for a coding agent: it reads the prompt, edits the project, and prints a closing note."""

import os
import sys
import time
from pathlib import Path

SOURCE = """STARTED = []


def start(name):
    if {condition}:
        STARTED.append(name)
    return name
"""

manner, prompt = sys.argv[1], sys.stdin.read()
if manner == "slow" and "An earlier run was interrupted" not in prompt:
    Path("agent.pid").write_text(str(os.getpid()))
    time.sleep(600)
elif manner == "stubborn" or (manner == "learner" and "AssertionError" not in prompt):
    Path("providers.py").write_text(SOURCE.format(condition="not STARTED"))
    print("Only the first provider starts now.")
else:
    Path("providers.py").write_text(SOURCE.format(condition="name not in STARTED"))
    print("start() did not look whether that provider ran already. It does now.")
