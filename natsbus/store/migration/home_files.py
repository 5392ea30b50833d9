"""The files of the home. They carry no format, so the node looks at them at each start."""

import json

from natsbus.home.folder import Home, read_text, write_file


def migrate(home: Home) -> None:
    """The first release kept only two of the dispatcher's variables, and took the others from the node."""
    file = home.path / "dispatch" / "wanted"
    try:
        remembered = json.loads(read_text(file) or "")
    except ValueError:  # No dispatcher is wanted, or its start will report the damage.
        return
    if "NATSBUS_HOME" not in remembered:
        variables = home.caller.child_variables(NATSBUS_HOME=str(home.path)) | remembered
        write_file(file, json.dumps(variables), 0o600)
