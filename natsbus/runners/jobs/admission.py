"""Which mail is a job, and whether this host's owner has allowed it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from natsbus.core.address import EXTERNAL, Address, Site
from natsbus.core.errors import Refused
from natsbus.core.text import quoted
from natsbus.runners.jobs import words
from natsbus.runners.jobs.config import Config, command_prefix, complaint, model_names

TIMEOUT_MIN = 30
MAX_TIMEOUT_MIN = 24 * 60


class JobOptions(BaseModel):
    """A message's `job` field. It holds only what the sender chose, and what triage found."""

    model_config = ConfigDict(frozen=True, defer_build=True, strict=True)

    model: Annotated[str, AfterValidator(lambda typed: ",".join(model_names(typed)))] | None = None
    """One model, or several in order of preference."""
    timeout_min: float | None = Field(None, gt=0, le=MAX_TIMEOUT_MIN)
    test: Annotated[str, AfterValidator(command_prefix)] | None = None
    dispatch: bool = True
    triage: bool = True
    severity: Literal["critical", "high", "medium", "low"] | None = None

    @classmethod
    def parse(cls, job: Mapping[str, Any] | None) -> "JobOptions":
        try:
            return cls.model_validate(dict(job or {}))
        except ValidationError as error:
            raise Refused(f"The job's options are not valid: {complaint(error)}.") from None

    @property
    def explicit(self) -> bool:
        """Whether the sender plainly counts on a job."""
        return bool(self.model or self.timeout_min or self.test)


def check(config: Config, site: Site, project: str, sender: Address, test: str | None) -> None:
    """Refuse unless the owner has allowed this sender and this test command in this project."""
    if sender == EXTERNAL:
        raise Refused("Mail from a plain NATS client never starts a job.")
    origin = site.host_of(sender)
    name = sender.agent if origin == site.host else f"{sender.agent}@{origin}"
    remedy = f"The owner of {site.host} can allow it there: natsbus dispatch allow {project}"
    allowance = config.allow.get(project)
    if allowance is None:
        raise Refused(f"Jobs are not allowed in {project}. {remedy} --from {name}")
    if not any(_covers(Address.parse(allowed), sender, site) for allowed in allowance.senders):
        raise Refused(f"{name} is not allowed to start jobs in {project}. {remedy} --from {name}")
    if test and not any(words.starts_with(test, prefix) for prefix in allowance.test):
        rule = _test_rule(allowance.test)
        raise Refused(f"The test command {quoted(test)} is not allowed in {project}. {rule} {remedy} --test PREFIX")


def _test_rule(prefixes: list[str]) -> str:
    if not prefixes:
        return "None is."
    choices = " or ".join(quoted(prefix) for prefix in prefixes)
    return f"It must start with {choices}."


def _covers(allowed: Address, sender: Address, site: Site) -> bool:
    """Whether an allowed name stands for this sender. A name without a host means this host, even on a leaf."""
    same_host = (allowed.host or site.host) == site.host_of(sender)
    same_session = allowed.shared or allowed.slug == sender.slug
    return same_host and allowed.agent == sender.agent and same_session
