#!/bin/bash
# sbatch --nodelist='gpu[001-128]' --gpus-per-node=8 clusters/slurm.sbatch acceptance [options of `orchestrator run`]
# sbatch --nodelist='gpu[001-128]' --gpus-per-node=8 clusters/slurm.sbatch resume|retest RUN [options of that command]
# It needs Ray 2.52 or later. Submit it with the virtual environment active, from a folder that all the nodes share.
# The time allows for burn-in with retests. For a shorter suite, `sbatch --time` gets an earlier place in the queue.
#SBATCH --job-name=orchestrator
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail
: "${1:?name a suite, or resume or retest and a run folder}"

export RAY_AUTH_MODE=token
RAY_AUTH_TOKEN=$(python -m orchestrator.cli.slurm_token)
export RAY_AUTH_TOKEN

# This script runs on the allocation's first node, which becomes the head.
head=$SLURMD_NODENAME
address=$(scontrol show node "$head" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p'):${RAY_PORT:-6379}

# The usual 1,024 open files last a head for about 40 nodes, and RDMA needs to lock memory.
# The limits are raised inside each step, since a site may keep Slurm from passing them on.
with_limits=(bash -c 'ulimit -Sn hard; ulimit -Sl hard; exec "$@"' -)

# Each node's switches become Ray labels, which count where the cluster file has no racks or topology.
# SLURM_TOPOLOGY_ADDR would not do: it joins the names with dots, which they may hold themselves.
declare -A switches
while read -r node labels; do
    switches[$node]=,$labels
done < <(scontrol show topology | python -m orchestrator.cli.slurm_labels)

# A step for each node, so that one node's death ends no other's Ray.
start_ray() {
    local node=$1
    shift
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpu-bind=none --output="/tmp/orchestrator-ray-%j-%N.log" \
        "${with_limits[@]}" ray start --block --labels "node-name=$node${switches[$node]-}" "$@" &
}

# Waits up to five minutes for so many nodes. Those that never join get their row in the report.
wait_for_nodes() {
    timeout 300 python - "$address" "$1" 2>/dev/null <<'PYTHON'
import sys, time
import ray

while not ray.is_initialized():
    try:
        ray.init(sys.argv[1])
    except (ConnectionError, RuntimeError):
        time.sleep(2)
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
}

start_ray "$head" --head --port "${address##*:}" --include-dashboard=false --disable-usage-stats
wait_for_nodes 1
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    [[ $node == "$head" ]] || start_ray "$node" --address "$address"
done
wait_for_nodes "$SLURM_JOB_NUM_NODES" || echo "some nodes did not join" >&2

# exec, so that Slurm's TERM before the time limit reaches the driver, which writes a partial report.
if [[ $1 == resume || $1 == retest ]]; then
    exec orchestrator "$@" --address "$address"
fi
exec orchestrator run --address "$address" --nodes "$SLURM_JOB_NODELIST" "$@"
