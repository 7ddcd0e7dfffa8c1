"""Follows the README and each tutorial as a reader would, in a copy of the checkout.

A block that starts with `# path` is saved as that file, and any other `sh` or `python` block is run. A `text`
block is the output of the block before it, in which `…` stands for any text.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_judge import KEY
from tests.support.processes import ROOT, environment, free_port, until

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/tutorials/*.md"))]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```$")
FILE = re.compile(r"# (\S+\.\w+)\n")
# Commands that go on until Ctrl-C, and the words that show that they are ready.
SERVES = {"reward-server serve": "curl", "make run": "curl", "make console": "The console is at"}


class Reader:
    def __init__(self, folder, judge):
        self.folder, self.port, self.shell_state, self.server = folder, free_port(), [], None
        self.stand_ins = {"6013": str(self.port), "https://api.deepseek.com": f"{judge.url}/v1", "your-key": KEY}
        shutil.copytree(ROOT / "examples", folder / "examples")
        for name in ("Makefile", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, folder)
        # The environment that runs the tests is the one that `make install` made.
        (folder / ".venv").mkdir()
        (folder / ".venv/bin").symlink_to(Path(sys.executable).parent)
        for made in ("runnable", "installed"):
            (folder / ".venv" / made).touch()
        self.variables = environment(
            REWARD_PORT=self.port, REWARD_SERVER_URL=f"http://127.0.0.1:{self.port}", MAKEFLAGS="--silent"
        )
        self.variables |= dict.fromkeys(("PIP_TARGET", "PYTHONPATH"), str(folder / "site"))
        self.variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    def follow(self, language, text):
        """Returns what the reader sees."""
        for written, own in self.stand_ins.items():
            text = text.replace(written, own)
        if name := FILE.match(text):
            path, content = self.folder / name[1], text[name.end() :]
            assert not path.exists() or path.read_text() == content, f"{name[1]} is not as it is shown"
            path.write_text(content)
            return ""
        if text == "make test\n":
            return ""
        assert language in ("sh", "python"), f"nothing is done with this block:\n{text}"
        command = ["bash", "-ec", "\n".join([*self.shell_state, text])]
        self.shell_state += re.findall(r"(?m)^(?:export|source) .*", text)
        if ready := next((words for start, words in SERVES.items() if start in text), None):
            seen = self.serve(command, ready)
        else:
            seen = self.run(command if language == "sh" else [sys.executable, "-c", text], "# exits with 1" in text)
        return seen.replace(str(self.port), "6013")

    def run(self, command, status=0):
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def serve(self, command, ready):
        self.stop()
        with (log := self.folder / "log").open("w") as out:
            self.server = subprocess.Popen(
                command, cwd=self.folder, env=self.variables, stdout=out, stderr=out, start_new_session=True
            )
        until(lambda: self.server.poll() is not None or ready in log.read_text(), seconds=120)
        assert self.server.poll() is None, log.read_text()
        return log.read_text()

    def stop(self):
        """Ctrl-C reaches every process that the command has started."""
        if self.server:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.server.pid, signal.SIGINT)
            self.server.wait(30)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_every_block_works_and_prints_what_the_page_shows(page, tmp_path, judge):
    reader, seen, compared = Reader(tmp_path, judge), "", 0
    try:
        for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
            if language == "text":
                assert re.fullmatch(".*".join(map(re.escape, text.strip().split("…"))), seen.strip(), re.S), seen
                compared += 1
            else:
                seen = reader.follow(language, text)
    finally:
        reader.stop()
    assert compared >= 2
