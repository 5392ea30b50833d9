"""The project of the story. Its bug: a provider that is asked for twice starts twice."""

STARTED = []


def start(name):
    STARTED.append(name)
    return name
