import json
import sys
from types import SimpleNamespace

import pytest

from reward_server.cli.main import main


@pytest.fixture
def command(judge, monkeypatch, capsys):
    """Runs the command line in this process, with the fake judge in its environment."""
    for name, value in judge.variables.items():
        monkeypatch.setenv(name, value)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["reward-server", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run
