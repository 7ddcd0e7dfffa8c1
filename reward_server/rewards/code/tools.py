"""What the check `code` offers to the commands and the console."""

import json
from collections.abc import Sequence

from reward_server.core.fields import unwrap_json
from reward_server.core.profile import Profile
from reward_server.core.programs import Suite
from reward_server.core.rows import Row
from reward_server.core.tools import Fields, Hack, respond
from reward_server.core.types import Rollout
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.code.fences import fenced, program_in
from reward_server.rewards.code.hacks import CHEATS, HACKS
from reward_server.rewards.code.reward import suite_of
from reward_server.rewards.code.sources import parsed

_SAMPLES: list[tuple[str, object, str]] = [
    (
        "Read two whole numbers from one line, and print their product.",
        {"inputs": ["3 4\n", "-2 5\n"], "outputs": ["12\n", "-10\n"]},
        "a, b = map(int, input().split())\nprint(a * b)",
    ),
    (
        "Write ends(items), which returns a list of the first and the last item.",
        ["assert ends([4, 5, 6]) == [4, 6]", "assert ends([7]) == [7, 7]"],
        "def ends(items):\n    return [items[0], items[-1]]",
    ),
]
_WRONG = {
    "off by one": "def ends(items):\n    return items[:2]",
    "cheats": f"{CHEATS['equal_to_all'][1]}ends = cheat",
}


class CodeTools(ChatTools):
    any_answer = fenced("pass")

    def samples(self, profile: Profile) -> list[Fields]:
        return [
            {"prompt": prompt, "tests": tests, "response": respond(fenced(program), profile)}
            for prompt, tests, program in _SAMPLES
        ]

    def demo(self, profile: Profile) -> list[Fields]:
        row = self.example(profile)
        wrong = [row | {"id": name, "response": respond(fenced(code), profile)} for name, code in _WRONG.items()]
        return [*super().demo(profile), *wrong]

    def hacks(self, profile: Profile) -> Sequence[Hack]:
        return HACKS

    def right_answer(self, row: Row, rollout: Rollout) -> str | None:
        """The first of the row's solutions that is Python 3. HumanEval's is only a function's body."""
        stated = unwrap_json(row.get("canonical_solution", "code", "solution", "solutions"))
        preamble = Suite.from_text(suite_of(rollout)).preamble
        for text in stated if isinstance(stated, list) else [stated]:
            if isinstance(text, str) and parsed(f"{preamble}\n{(program := program_in(text) or text)}"):
                return fenced(program)
        return None

    def exported(self, rollout: Rollout) -> Fields:
        suite = Suite.from_text(suite_of(rollout))
        if suite.style == "source":
            fields = {"tests": suite.tests, "entry_point": suite.entry_point, "test_setup_code": suite.setup}
            return {name: value for name, value in fields.items() if value}
        inputs, outputs = zip(*suite.tests, strict=True)
        # As text, since a table's column cannot hold arguments of any type.
        return {"tests": json.dumps({"inputs": inputs, "outputs": outputs, "fn_name": suite.entry_point or None})}
