"""From a rollout to a reward, as pure functions: no I/O, clock or environment."""
