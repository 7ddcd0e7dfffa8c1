"""The judge that runs programs: a SandboxFusion server if there is an address, and else bubblewrap."""

import os
import sys
from importlib.metadata import version

from reward_server.common.errors import UserError, quoted
from reward_server.core.faults import Fault
from reward_server.core.profile import Api
from reward_server.core.programs import MAX_TOTAL_SECONDS
from reward_server.core.types import digest
from reward_server.judges.backends.sandbox.bubblewrap import Boxes
from reward_server.judges.backends.sandbox.wire import harness, longest
from reward_server.judges.options import SANDBOX, JudgeOptions

_CALLS_TO_A_SERVER = 32


def sandbox_options(url: str | None, max_concurrent: int | None) -> JudgeOptions:
    """No JUDGE_* variable reaches it. Its verdicts hold only for this harness, and for this Python."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    runtime = [] if url else [sys.version, version("numpy")]
    return JudgeOptions(
        name=SANDBOX,
        api=Api.SANDBOX,
        api_base=(url,) if url else (),
        model="SandboxFusion" if url else "bubblewrap",
        max_concurrent=max_concurrent or (_CALLS_TO_A_SERVER if url else cores),
        # Each job has a limit of its own, and a slow one is slow again.
        request_timeout=2 * longest(MAX_TOTAL_SECONDS),
        hedge=0,
        max_retries=3,
        cache_namespace=digest([harness(strict=not url), *runtime]),
        priced=True,
    )


async def require_sandbox(options: JudgeOptions) -> None:
    """Raises UserError if bubblewrap is to be used and cannot run a program. A server that is down is an outage."""
    if options.api_base:
        return
    boxes = Boxes()
    try:
        await boxes.probe()
    except Fault as fault:
        why = quoted(fault.provider_text or fault.kind, 300)
        raise UserError(
            f"Code never runs unconfined, and bubblewrap does not work here: {why}. "
            "Install it (`apt install bubblewrap`) on a Linux that allows user namespaces, "
            "as docs/reference/code.md shows, or set REWARD_SANDBOX_URL to a SandboxFusion server."
        ) from None
    finally:
        await boxes.close()
