"""What holds with no Ray. `tests/real_ray` has the rest."""

import subprocess
import sys


def test_without_the_extra_the_server_imports_and_the_adapter_names_the_fix():
    code = (
        "import sys; sys.modules['ray'] = None\n"
        "import reward_server.cli.main, reward_server.server.serve; print('imported')\n"
        "import reward_server.ray"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "imported\n" and done.stderr.endswith("needs the `ray` extra: pip install 'ray[serve]'\n")
