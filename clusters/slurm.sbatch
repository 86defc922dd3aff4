#!/bin/bash
# Runs a suite as a Slurm job. Submit it with the virtual environment active, from a folder that the nodes share:
#   sbatch --nodelist='gpu[001-128]' --gpus-per-node=8 slurm.sbatch acceptance [options of `orchestrator run`]
#   sbatch --nodelist='gpu[001-128]' --gpus-per-node=8 slurm.sbatch resume|retest RUN [options of that command]
# The time allows for burn-in with retests. For a shorter suite, `sbatch --time` gets an earlier place in the queue.
#SBATCH --job-name=orchestrator
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
set -euo pipefail
: "${1:?name a suite, or resume or retest and a run folder}"

# exec, so that Slurm's TERM before the time limit reaches orchestrator, which writes a partial report.
if [[ $1 == resume || $1 == retest ]]; then
    exec orchestrator "$@" --slurm
fi
exec orchestrator run "$@" --slurm
