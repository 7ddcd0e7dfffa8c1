#!/bin/bash
#SBATCH --job-name=grpo
#SBATCH --nodes=1
#SBATCH --gpus=8
#SBATCH --time=24:00:00
#
# The reward server beside a trainer, with no Docker and no Redis:
#   export JUDGE_API_BASE=… JUDGE_MODEL=… JUDGE_API_KEY=… REWARD_ALERT_WEBHOOK_URL=…
#   sbatch examples/slurm.sbatch python train.py
# The trainer finds the server in REWARD_SERVER_URL.
set -euo pipefail
: "${1:?Give the training command after the name of this script}"

state=${REWARD_STATE_DIR:-$PWD/reward-state}
job=${SLURM_JOB_ID:-$$}
mkdir -p "$state"
# A requeued job has the same id, and must not find the address of its last server.
rm -f "$state/url-$job"

# In an outage training pauses, and no step is spent on zeros.
export REWARD_ON_OUTAGE=wait
export REWARD_CACHE_FILE=$state/verdicts.sqlite

# A wrong key or an empty account ends the job here, before a model is loaded.
reward-server doctor
reward-server serve --port 0 --url-file "$state/url-$job" --journal "$state/journal" &
server=$!
trap 'kill "$server" 2>/dev/null && wait "$server"' EXIT

until [[ -s $state/url-$job ]]; do
  kill -0 "$server" 2>/dev/null || { echo "The reward server did not start. Its message is above." >&2; exit 1; }
  sleep 0.2
done
REWARD_SERVER_URL="$(<"$state/url-$job")/reward?run=$job"
export REWARD_SERVER_URL

"$@"
