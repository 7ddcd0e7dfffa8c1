"""LLM-judged rewards for GRPO training.

The public Python API is `reward_server.engine.Engine`, `reward_server.client` and `reward_server.trainers`.
The rest is internal.
"""

__version__ = "1.1.0"
