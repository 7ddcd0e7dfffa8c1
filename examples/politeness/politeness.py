from collections.abc import Mapping
from typing import Any

from reward_server.api import JudgedReward


class Politeness(JudgedReward):
    instructions = "Rate how politely the response answers the complaint, from 0 (rude) to 10 (courteous)."
    columns = ("complaint", "max_words")
    scale = (0, 10)

    def ask(self, row: Mapping[str, Any], response: str) -> dict[str, str]:
        return {"complaint": row["complaint"], "response": response}

    def score(self, grade: float, row: Mapping[str, Any], response: str) -> float:
        return grade / 10 * min(1, float(row["max_words"]) / len(response.split()))
