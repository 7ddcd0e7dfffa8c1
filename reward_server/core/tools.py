"""What a kind of reward may offer to the commands and the console. No reward depends on any of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from reward_server.core.hacks import Hack, respond
from reward_server.core.kind import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.signals import Measure
from reward_server.core.types import Result, Rollout

Fields = dict[str, Any]


class Display(NamedTuple):
    """An answer that is a list. Its `entries` are by their numbers, and `noun` is what one is called.

    `matched` has the entry that earned each item's grade, and `flags` the judge's remarks, as a tag and a text.
    """

    noun: str = ""
    entries: Mapping[int, str] = {}
    matched: Mapping[int, int | None] = {}
    flags: Sequence[tuple[str, str]] = ()


class Labels(ABC):
    """One form of labels, and a judge's agreement with them. The console keeps corrections in this form, in `file`."""

    file: ClassVar[str]

    @abstractmethod
    def read(self, row: Row, case: Case) -> Any:
        """A row's labels. Raises FieldError."""

    @abstractmethod
    def compare(self, labels: Any, case: Case, verdict: Verdict) -> Verdict:
        """Counts how far a verdict agrees with the labels, and gives those as a verdict."""

    @abstractmethod
    def figures(self) -> Fields:
        """The agreement so far."""

    @abstractmethod
    def written(self, graded: Mapping[int, tuple[float, int | None]]) -> Fields:
        """A row's fields for a grade and an entry by item, counted from 1."""

    @abstractmethod
    def graded(self, fields: Fields) -> dict[int, tuple[float, int | None]]:
        """The reverse of `written`."""

    def hint(self, profile: Profile) -> str:
        """What to say when no row got a verdict."""
        return ""


class Tools:
    """Each member has a default, so a kind overrides only what it has."""

    signals: Sequence[Measure] = ()
    labels: type[Labels] | None = None
    # What `eval` always reports and compares, and what it calls the rollouts' shared prompt.
    figure_names: Sequence[str] = ()
    compared: Sequence[str] = ()
    prompt_noun = "prompt"

    def observe(self, outcome: Outcome) -> Iterator[tuple[Measure, float | None]]:
        """A rollout's value for each drift signal, with None where one does not apply."""
        assert outcome.case
        return ((signal, signal.read and signal.read(outcome.case.answer, outcome)) for signal in self.signals)

    def tally(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """Sums for Prometheus that are not among a result's metrics."""
        return {}

    def figures(self, case: Case, outcome: Outcome) -> dict[str, float]:
        """What `eval` reports beside the reward."""
        return {}

    def display(self, case: Case, result: Result, verdict: Verdict | None) -> Display:
        """How pages show an answer beyond its text."""
        return Display()

    def exported(self, rollout: Rollout) -> Fields:
        """The fields from which `read` would give the rollout's reference again."""
        return {"rubric": [{"criterion": text, "weight": weight} for text, weight in rollout.reference]}

    def samples(self, profile: Any) -> list[Fields]:
        """Rows with honest responses, for `probe`, `doctor` and `estimate`."""
        return []

    def example(self, profile: Any) -> Fields:
        """A short row, for the line that the server prints at its start."""
        return self.samples(profile)[-1]

    def demo(self, profile: Any) -> list[Fields]:
        """Good and bad responses to one prompt, each named by its `id`."""
        row = self.example(profile)
        return [row | {"id": "good"}, row | {"id": "gives up", "response": respond("I do not know.", profile)}]

    def hacks(self, profile: Any) -> Sequence[Hack]:
        """What `probe` tries."""
        return ()

    def prices(self, profile: Any, n_items: int) -> Fields:
        """What one more `unit` of an answer costs, and the chance of meeting one more item that would repay it."""
        cost, tiers = 0.0, []
        for tier in sorted(profile.length.answer, key=lambda tier: tier.threshold):
            cost += profile.penalty_scale(None) * tier.rate
            tiers += [{"beyond_tokens": tier.threshold, "cost": cost, "break_even": cost * n_items}] if cost else []
        places = [f"beyond {tier['beyond_tokens']:,}" for tier in tiers]
        return {"unit": "100 tokens", "places": places, "listed_as": "tokens", "tokens": tiers}
