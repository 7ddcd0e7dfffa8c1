"""The command, forked from a process that has imported it, as the imports take longer than most tests."""

import multiprocessing
import os
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["reward_server.cli.main", "reward_server.server.serve", "scipy.optimize", __name__])


def _run(arguments, variables, outputs):
    from reward_server.cli.main import main

    # The console starts a process of its own, which a daemon may not.
    multiprocessing.current_process().daemon = False
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv[1:] = arguments
    main()


class Fork:
    """As much of `Popen` as the tests use. Forks share one hash seed."""

    def __init__(self, arguments, variables, stdout, stderr):
        self._process = _CONTEXT.Process(target=_run, args=(arguments, variables, (stdout, stderr)), daemon=True)
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("reward-server", timeout)
        return self.poll()
