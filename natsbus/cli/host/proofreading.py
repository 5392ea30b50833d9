"""What `up`, `status` and `doctor` say of the files that the user types."""

from natsbus.core.errors import Refused
from natsbus.home import spelling
from natsbus.home.folder import Home


def proofread(home: Home) -> list[str]:
    """A warning for each thing in `config.toml` or the roster that does not do what its writer probably meant."""
    warnings = []
    for check in (_config, spelling.roster_warnings):
        try:
            warnings += check(home)
        except Refused as error:
            warnings.append(str(error))
    return warnings


def _config(home: Home) -> list[str]:
    document = home.config()
    warnings = spelling.config_warnings(home, document)
    if "dispatch" in document:
        from natsbus.runners.jobs import config  # It imports pydantic, which a file with no such table can do without.

        try:
            config.load(home)
        except Refused as error:
            warnings.append(f"{error} Until then no job starts, and webhooks do not follow the file.")
    return warnings
