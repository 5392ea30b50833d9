from natsbus.errors import Refused


async def busy_team() -> None:  # PENDING
    raise Refused("The page is not part of this build.")
