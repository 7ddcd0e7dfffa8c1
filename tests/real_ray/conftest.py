"""A real Ray cluster of two nodes, which keeps to loopback."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.processes import ROOT, environment, free_port, until

SERVE = Path(sys.executable).with_name("serve")


def private(folder):
    """The variables that keep Ray's files in a folder, and its sockets on this machine."""
    # Without this file, the head asks three clouds' metadata addresses where it is, even with usage stats off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": folder,
        "RAY_TMPDIR": folder,
        "RAY_USAGE_STATS_ENABLED": 0,
        # Ray also reports that its reports are off. This is no URL, so that goes nowhere.
        "RAY_USAGE_STATS_REPORT_URL": "none",
        # Otherwise Ray finds its address by a route to a public name server, and listens on every interface.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
        "RAY_AUTH_MODE": "token",
        "RAY_SERVE_WORKER_PROXY_HTTP_PORT": free_port(),
    }


class Cluster:
    """Its nodes have none of a test's settings, and another working folder."""

    def __init__(self, folder):
        self.folder, self.variables = folder, private(folder)
        self._nodes = subprocess.Popen(
            [sys.executable, ROOT / "tests/real_ray/nodes.py"],
            # A replica that heeded its node's environment would score otherwise.
            env=environment(**self.variables, TASK1_DISABLE_RULE_PENALTY=1),
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = self._nodes.stdout.readline().strip()
        self._second = psutil.Process(int(self._nodes.stdout.readline()))

    def processes(self):
        return psutil.Process(self._nodes.pid).children(recursive=True)

    def replicas(self, on_second_node=False):
        found = []
        for process in self._second.children() if on_second_node else self.processes():
            with contextlib.suppress(psutil.Error):
                if "RewardServer" in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def run(self, call):
        code = f"import ray; from ray import serve; ray.init({self.address!r}); {call}"
        subprocess.run([sys.executable, "-c", code], env=environment(**self.variables), check=True, timeout=180)

    def kill_second_node(self):
        for process in [self._second, *self._second.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def add_node(self):
        print(file=self._nodes.stdin, flush=True)
        self._second = psutil.Process(int(self._nodes.stdout.readline()))

    def close(self):
        started = self.processes()
        self._nodes.communicate(timeout=120)
        for process in psutil.wait_procs(started, timeout=10)[1]:
            process.kill()


class Served:
    """`serve run`, from its start to Ctrl-C."""

    def __init__(self, cluster, folder, arguments, variables, port):
        self._cluster, self._log = cluster, folder / f"serve-{port}.log"
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self._earlier = set(self._replica_logs())
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [SERVE, "run", "--address", cluster.address, *map(str, arguments)],
                env=environment(**cluster.variables, **variables, PYTHONUNBUFFERED=1),
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    def _replica_logs(self):
        return (self._cluster.folder / "ray/session_latest/logs").glob("worker-*.err")

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def replica_output(self):
        return "".join(path.read_text(errors="replace") for path in self._replica_logs() if path not in self._earlier)

    def ready(self):
        until(lambda: self.process.poll() is not None or "is ready at" in self.output, 480)
        assert self.process.poll() is None, self.output
        return self

    def refusal(self):
        self.process.wait(240)
        return self.output

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(120)


@pytest.fixture(scope="session")
def cluster():
    # Each replica opens a gRPC port on every interface, and Serve has no setting for that.
    if any(name != "lo" and one.isup for name, one in psutil.net_if_stats().items()):
        pytest.exit("Run these with `make test-ray`, which gives them a network with only loopback.", 2)
    # A socket's path may have 107 bytes, and pytest's folders leave Ray too few.
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as running:
        yield running


@pytest.fixture
def serve(cluster, judge, tmp_path):
    """Starts Serve on a free port, and runs the application from `tmp_path`."""
    with contextlib.ExitStack() as stack:

        def run(*arguments, host="127.0.0.1", target="reward_server.ray:app", port=None, **variables):
            if port is None:
                options = "--address", cluster.address, "--http-host", host, "--http-port", str(port := free_port())
                subprocess.run([SERVE, "start", *options], env=environment(**cluster.variables), check=True)
            served = Served(cluster, tmp_path, [target, *arguments], judge.variables | variables, port)
            stack.callback(served.http.close)
            stack.callback(served.stop)
            return served

        yield run
    until(lambda: not cluster.replicas(), 120)
