#!/bin/bash
# Installs outside the checkout: a wheel with the pinned dependencies, and the last commit with the newest ones.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$work"' EXIT
cd "$work"
export XDG_CACHE_HOME=$work/cache

try_install() {
  local name=$1 bin=$work/$1/bin
  shift
  "${PYTHON:-python3}" -m venv "$name"
  "$bin/pip" install --quiet "$@"
  "$bin/reward-server" demo --judge embedded > "$name.demo"
  grep -q no_result_close "$name.demo"

  "$bin/reward-server" serve --judge embedded --port 0 --url-file "$name.url" --journal "$name.journal" &
  server=$!
  until [[ -s $name.url ]]; do kill -0 "$server"; sleep 0.2; done
  "$bin/python" - "$(<"$name.url")" <<'PYTHON'
import sys

from reward_server.client import RewardClient

rollout = {"response": "<Result>\n- Target Module: Copy gate\n</Result>", "focuses": ["Copy gate"]}
assert RewardClient(sys.argv[1]).score([rollout]).rewards == [0.5]
PYTHON
  curl --silent --fail "$(<"$name.url")/" | grep --count ">Runs</h1>" > /dev/null
  curl --silent --fail --output /dev/null "$(<"$name.url")/console/console.js"
  client/bin/python - "$(<"$name.url")" <<'PYTHON'
import asyncio, sys
from reward_server.trainers import trl, verl
text, focuses = "<Result>\n- Target Module: Copy gate\n</Result>", ["Copy gate"]
assert trl.RewardFunction(sys.argv[1])(["p"], [text], focuses=[focuses]) == [0.5]
assert asyncio.run(verl.compute_score("", text, None, {"focuses": focuses}, url=sys.argv[1]))["score"] == 0.5
PYTHON
  kill "$server"
  wait "$server"
  server=
  "$bin/reward-server" audit "$name.journal" --html "$name.html" > /dev/null
  grep -q "Copy gate" "$name.html"
  echo "The $name install works."
}

# The client alone, on the oldest Python that it supports if that is here.
oldest=$(PATH=$root/.tools/bin:$PATH command -v python3.10 || true)
"$oldest" -V 2> /dev/null || { [[ -z ${CI:-} ]] && oldest=${PYTHON:-python3}; }
"$oldest" -m venv --without-pip client
"$root/.venv/bin/pip" --python client/bin/python install --quiet "git+file://$root#subdirectory=packaging/client"
kilobytes=$(du -sk client/lib | cut -f1)
echo "The client takes $kilobytes KB with its dependencies, on $(client/bin/python -V)."
((kilobytes * 1024 <= 20000000))

"$root/.venv/bin/pip" wheel --quiet --no-deps --wheel-dir wheels "$root"
try_install pinned --constraint "$root/constraints.txt" wheels/*.whl
try_install newest "git+file://$root"
