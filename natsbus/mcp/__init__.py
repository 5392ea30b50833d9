"""The MCP face. Tools parse, call the bus and render."""

import os

# fastmcp reads these as it is imported. Left alone, it would ask a package index for a newer version,
# and take settings from the `.env` of the user's repository.
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
os.environ["FASTMCP_ENV_FILE"] = os.devnull
