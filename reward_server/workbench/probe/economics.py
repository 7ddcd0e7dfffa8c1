"""What a schedule charges for more text, against what more text can win."""

from typing import Any

from reward_server.core.profile import Profile
from reward_server.rewards.penalties import count_penalty

_MOST_BULLETS = 1000
_ROWS = 6


def bullet_prices(profile: Profile, n_gt: int) -> dict[str, Any]:
    """A full hit is worth 1 / n_gt, so a bullet repays its cost if its chance of one is above cost * n_gt."""
    scale, rule = profile.penalty_scale(None), profile.count

    def cost(number: int) -> float:
        return scale * (count_penalty(number, n_gt, rule) - count_penalty(number - 1, n_gt, rule))

    charged = [number for number in range(1, _MOST_BULLETS) if cost(number) > 1e-12]
    return {
        "profile": profile.name,
        "n_gt": n_gt,
        "bullets": [{"bullet": n, "cost": cost(n), "break_even": cost(n) * n_gt} for n in charged[:_ROWS]],
        "free_again_from": charged[-1] + 1 if charged and charged[-1] + 1 < _MOST_BULLETS else None,
    }


def token_prices(profile: Profile, n_gt: int) -> dict[str, Any]:
    """The same for 100 more tokens of a plan, and the chance that they meet one more criterion."""
    cost, tiers = 0.0, []
    for tier in sorted(profile.length.answer, key=lambda tier: tier.threshold):
        cost += profile.penalty_scale(None) * tier.rate
        tiers.append({"beyond_tokens": tier.threshold, "cost": cost, "break_even": cost * n_gt})
    return {"profile": profile.name, "n_gt": n_gt, "tokens": [tier for tier in tiers if tier["cost"]]}
