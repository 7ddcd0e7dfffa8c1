#!/bin/bash
#SBATCH --job-name=grpo
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --time=24:00:00
#
# The reward server beside a trainer, with no Docker and no Redis:
#   export JUDGE_API_BASE=… JUDGE_MODEL=… JUDGE_API_KEY=… REWARD_ALERT_WEBHOOK_URL=…
#   sbatch examples/slurm.sbatch python train.py
#   sbatch --nodes=4 examples/slurm.sbatch srun python train.py
# The server runs on the job's first node, and every task finds it in REWARD_SERVER_URL.
set -euo pipefail
: "${1:?Give the training command after the name of this script}"

state=${REWARD_STATE_DIR:-$PWD/reward-state}
job=${SLURM_JOB_ID:-$$}
mkdir -p "$state"
# A requeued job has the same id, and must not find the address of its last server.
rm -f "$state/url-$job" "$state/key-$job"

login=
if ((${SLURM_JOB_NUM_NODES:-1} > 1)); then
  # What the other nodes can reach, other users can too. The key is new for each job, as trainers log their URLs.
  export REWARD_HOST=${REWARD_HOST:-0.0.0.0}
  REWARD_API_KEY=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
  export REWARD_API_KEY
  (umask 077 && echo "$REWARD_API_KEY" >"$state/key-$job")
  login=job:$REWARD_API_KEY@
fi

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
url=$(<"$state/url-$job")
address=${url#http://}
export REWARD_SERVER_URL="http://$login$address/reward?run=$job"
# A cluster's web proxy cannot reach its nodes, and must not see the key.
no_proxy=${no_proxy:-${NO_PROXY:-}}
[[ $no_proxy == '*' ]] || no_proxy=${no_proxy:+$no_proxy,}${address%:*}
export no_proxy NO_PROXY=$no_proxy
# After `sbatch --export=NONE`, srun would hand its tasks none of these variables.
export SLURM_EXPORT_ENV=ALL

"$@"
