"""One request to score: its options going in, and its batch coming out."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from reward_server.client import Reply
from reward_server.core.fields import well_formed
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Origin, Rollout, Status
from reward_server.engine.config import Config
from reward_server.profiles.selection import Selection
from reward_server.telemetry.alerts import Alert

if TYPE_CHECKING:
    from reward_server.engine.groups import GroupState


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("send a number, not a boolean")
    return value


def _text(value: Any) -> Any:
    return well_formed(str(value)) if type(value) in (str, int) else value


_Number = BeforeValidator(_no_boolean)


class RequestOptions(BaseModel):
    """What a request may say beside its rollouts."""

    model_config = ConfigDict(allow_inf_nan=False)

    run: Annotated[str, Field(max_length=200), BeforeValidator(_text)] | None = Field(
        None, description="The training run's name, for the journal, alerts and budgets."
    )
    step: Annotated[int, Field(ge=0, le=10**12), _Number] | None = Field(
        None, description="The training step, for the journal, alerts and penalty ramps."
    )
    profile: str | None = Field(None, description="A profile's name, in place of the lane's.")
    on_outage: Literal["zero", "wait"] | None = Field(
        None, description="In an outage, zero the batch, or wait for the judge until the deadline."
    )
    deadline_s: Annotated[float, Field(gt=0, le=3600), _Number] | None = Field(
        None, description="Seconds after which a rollout with no verdict is `failed`."
    )
    group_size: Annotated[int, Field(ge=1, le=1024), _Number] | None = Field(
        None, description="For ranking: hold each rollout until its group has this many."
    )


@dataclass(frozen=True)
class Job:
    """How rows are to be scored. The deadline is on the event loop's clock, and `waits` is `on_outage=wait`."""

    config: Config
    selection: Selection
    origin: Origin
    deadline: float
    waits: bool = False
    group_size: int | None = None
    # The caller's name for the request, which it keeps for its retries.
    key: str | None = None
    # Whether under `wait` the caller sends a late batch again, as every caller does with a zeroed one.
    resends_late: bool = False
    # A replica's name for a piece, which it keeps when it takes the piece to another replica.
    ticket: str | None = None
    started: float = field(default_factory=lambda: asyncio.get_running_loop().time())

    @property
    def span(self) -> float:
        """All the time that it has. The timers that must end before its deadline are shares of this."""
        return max(1e-3, self.deadline - self.started)

    @property
    def patience(self) -> float:
        """How long a backend may answer nothing before it is probed, and how long the probe may then take."""
        return self.span / 4

    def seconds_left(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()

    def holds(self, rollout: Rollout) -> bool:
        """Whether a rollout waits for the rest of its group. A trainer validates with a group size of its own."""
        return bool(self.group_size) and rollout.profile.needs_whole_group and rollout.split == "train"

    def delivers(self, batch: "Batch | None") -> bool:
        """The caller of a batch that will be sent again has not had its rewards yet."""
        return bool(batch and not (self.waits and (batch.outage or (batch.late and self.resends_late))))


@dataclass(frozen=True)
class Batch:
    """An outcome per row, and the model that judged. `late` says that more time could bring a missing verdict.

    `groups` has each row's group, and `repeats` the rows whose results are counted and journalled elsewhere:
    when they first came, or by the replica that graded them.
    """

    outcomes: list[ScoredRollout]
    model: str
    outage: Alert | None = None
    late: bool = False
    groups: "Sequence[GroupState | None]" = ()
    repeats: Collection[int] = ()
    unused_metrics: Sequence[str] = ()

    @property
    def status(self) -> str:
        if self.outage:
            return "zeroed"
        return "degraded" if any(o.result.status in (Status.INVALID, Status.FAILED) for o in self.outcomes) else "ok"

    def reply(self) -> Reply:
        results = [outcome.result for outcome in self.outcomes]
        rewards = [result.reward for result in results]
        return Reply(
            status=self.status,
            reason=self.outage,
            judge=self.model,
            rewards=rewards,
            unused_metrics=list(self.unused_metrics),
            results=results,
        )
