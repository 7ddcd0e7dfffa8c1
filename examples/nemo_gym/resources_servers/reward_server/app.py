"""NeMo Gym starts a process for each server. This one only waits, as reward-server already listens at its address."""

import signal

signal.pause()
