"""An event loop whose clock jumps to the next timer, so that minutes take no time."""

import asyncio
import functools

import async_solipsism


def on_fake_clock(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        with asyncio.Runner(loop_factory=async_solipsism.EventLoop) as runner:
            runner.run(asyncio.wait_for(test(*arguments, **named), 86_400))

    return run


def now():
    return asyncio.get_running_loop().time()
