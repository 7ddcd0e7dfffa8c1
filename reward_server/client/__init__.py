"""A typed client for the reward server, sync and async. It imports nothing heavy."""

from reward_server.client._clients import AsyncRewardClient, RewardClient
from reward_server.client._types import Item, JudgeOutageError, OnOutage, Reply, Result, RewardServerError

__all__ = [
    "AsyncRewardClient",
    "Item",
    "JudgeOutageError",
    "OnOutage",
    "Reply",
    "Result",
    "RewardClient",
    "RewardServerError",
]
