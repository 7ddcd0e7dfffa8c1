#!/bin/bash
# Builds the image and runs it with no network. ENGINE is docker or podman, and the arguments go to its `build`.
set -euo pipefail
cd "$(dirname "$0")/.."
engine=${ENGINE:-docker}
name=reward-server-test-$$
trap '"$engine" rm --force --volumes "$name" > /dev/null' EXIT

# Podman's own image format has no health check.
BUILDAH_FORMAT=docker "$engine" build --quiet --file docker/Dockerfile --tag reward-server-test "$@" .
"$engine" run --detach --name "$name" --network none --env REWARD_API_KEY=test --env REWARD_JOURNAL=/data/journal \
  reward-server-test serve --host 0.0.0.0 --judge embedded > /dev/null

is_healthy() {
  # Without systemd, Podman runs a health check only when it is told to.
  [[ $engine != *podman ]] || "$engine" healthcheck run "$name" > /dev/null || true
  [[ $("$engine" inspect --format '{{.State.Health.Status}}' "$name") == healthy ]]
}
for _ in {1..60}; do is_healthy && break; sleep 1; done
is_healthy || { "$engine" logs "$name"; exit 1; }

"$engine" exec --interactive "$name" python - <<'PYTHON'
import os

from reward_server.client import RewardClient

assert os.stat("/proc/1").st_uid == os.getuid() == 10001
rows = [{"prompt": "Name two colours.", "response": text, "rubric": ["Blue", "Red"]} for text in ("Blue.", "Red, blue.")]
assert RewardClient().score(rows, run="image", step=1).rewards == [0.5, 1]
assert RewardClient().score([{"answer": "0.5", "response": r"\boxed{1/2}"}], profile="math").rewards == [1]
PYTHON

# The example mix, but for its programs: by default a container may not make the sandbox's namespaces.
"$engine" cp examples/mix "$name:/data/mix"
"$engine" exec --interactive "$name" python - <<'PYTHON'
import asyncio
import json
from pathlib import Path

from reward_server.engine import Engine

Path("own.toml").write_text(Path("mix/mix.toml").read_text().replace('"code*" = "code"', ""))
rows = [json.loads(line) for line in Path("mix/rollouts.jsonl").read_text().splitlines() if "code_easy" not in line]


async def rewards():
    async with Engine(profiles=["own.toml"]) as engine:
        return (await engine.score(rows)).rewards


assert asyncio.run(rewards()) == [1.1, 0.1] * 5
PYTHON

"$engine" stop "$name" > /dev/null
[[ $("$engine" inspect --format '{{.State.ExitCode}}' "$name") == 0 ]]
"$engine" cp "$name:/data/journal" - | grep --text --count '"run":"image"' | grep --quiet --line-regexp 2
echo "The image is healthy as user 10001, scores a mix, and stops with its journal written."
