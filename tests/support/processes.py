"""Real programs on free loopback ports."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forks import Fork

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "reward_server"]
OWN_VARIABLES = re.compile(r"JUDGE_|TASK\d_|REWARD_|REDIS_|\w+_proxy$", re.IGNORECASE)


def program(*names):
    """The first of these that is installed. Without any, the test is skipped."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(ROOT / ".tools/bin")])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or pytest.skip(f"{names[0]} is not installed")


def until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if not OWN_VARIABLES.match(name)}
    return inherited | {name: str(value) for name, value in variables.items()}


def start(command, stdout, stderr, variables):
    """Under pytest our own command is forked, unless a variable is meant for the interpreter."""
    command = list(map(str, command))
    is_forked = "PYTEST_VERSION" in os.environ and not any(name.startswith("PYTHON") for name in variables)
    if is_forked and command[: len(COMMAND)] == COMMAND:
        return Fork(command[len(COMMAND) :], environment(**variables), stdout, stderr)
    with stdout.open("a") as out, stderr.open("a") as err:
        return subprocess.Popen(command, env=environment(**variables), stdout=out, stderr=err)


def run_command(*arguments, **variables):
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = start([*COMMAND, *arguments], out, err, variables)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(120), out.read_text(), err.read_text())
        finally:
            process.kill()


class Process:
    def __init__(self, command, port, **variables):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self._log.touch()
        self.process = start(command, self._log, self._log, variables)
        try:
            until(lambda: self.process.poll() is not None or listens(port), seconds=120)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()


class Redis(Process):
    def __init__(self, port=None, options=()):
        port = port or free_port()
        super().__init__([program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", *options], port)
        self.url = f"redis://127.0.0.1:{port}/0"


@contextlib.contextmanager
def cluster(folder):
    """The URL of one of two nodes, which hold half of the slots each."""
    buses = free_port(), free_port()
    options = [
        ["--cluster-enabled", "yes", "--cluster-port", b, "--cluster-config-file", folder / str(b)] for b in buses
    ]
    with Redis(options=options[0]) as one, Redis(options=options[1]) as other:
        clients = [redis.Redis(port=node.port) for node in (one, other)]
        for client, slots in zip(clients, ((0, 8191), (8192, 16383)), strict=True):
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        clients[0].execute_command("CLUSTER", "MEET", "127.0.0.1", other.port, buses[1])
        until(lambda: all("cluster_state:ok" in str(c.execute_command("CLUSTER", "INFO")) for c in clients))
        yield one.url


def nginx(folder, port, replicas):
    """The shipped file, with loopback addresses, and its own files in `folder`."""
    text = (ROOT / "docker/nginx.conf").read_text()
    lines = "".join(rf"server 127.0.0.1:{replica.port} \1" for replica in replicas)
    text = re.sub(r"server reward-server:\d+ ([^;]*;)", lines, text)
    text = re.sub(
        r"listen (\d+)", lambda found: f"listen 127.0.0.1:{port if found[1] == '6013' else free_port()}", text
    )
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (path := folder / "nginx.conf").write_text(text.replace("http {", "http {" + paths))
    globals_ = f"daemon off; master_process off; pid {folder}/pid;"
    return Process([program("nginx"), "-c", path, "-e", "stderr", "-g", globals_], port)


class Server(Process):
    """With neither a fake judge nor JUDGE_API_BASE, it uses the embedded one."""

    def __init__(self, judge=None, *options, port=None, **variables):
        port = port or free_port()
        if judge:
            variables = judge.variables | {"REWARD_ALERT_WEBHOOK_URL": f"{judge.url}/hook"} | variables
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, verify=False)
        command = [
            *COMMAND,
            "serve",
            "--port",
            port,
            *options,
            *([] if "JUDGE_API_BASE" in variables else ["--judge", "embedded"]),
        ]
        super().__init__(command, port, **variables)
        self.http.get("/health")

    def score(self, *rollouts, **options):
        return self.http.post("/reward", json={"rollouts": rollouts, **options}).raise_for_status().json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        assert samples, f"there is no metric {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def __exit__(self, *_):
        self.http.close()
        super().__exit__()
