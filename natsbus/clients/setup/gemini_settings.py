"""The settings with which Gemini CLI starts a turn when a background command exits."""

from contextlib import suppress

from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup.config import Config
from natsbus.clients.setup.options import project_folder
from natsbus.errors import Refused
from natsbus.home.folder import Home

_NEEDED = {("tools", "shell", "backgroundCompletionBehavior"): "inject", ("experimental", "modelSteering"): True}


def injects_background_output(home: Home) -> bool:
    """`setup` never turns these on, because they change how every background command behaves."""
    found = {}
    for project in (None, project_folder(home)):  # The project's settings override the user's.
        with suppress(Refused):
            settings = Config(CLIENTS["gemini"].server_path(home.caller, project))
            found.update({keys: settings.value(*keys) for keys in _NEEDED if settings.value(*keys) is not None})
    return found == _NEEDED
