"""LLM-judged rewards for GRPO training.

The public Python API is `engine.Engine`, `client`, `trainers` and `api`. The rest is internal.
"""

__version__ = "1.2.0"
