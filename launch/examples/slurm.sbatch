#!/usr/bin/env bash
# Usage: sbatch launch/examples/slurm.sbatch MODEL [flags of `baton serve`]
# Serves one model on two nodes of four GPUs, at port 8000 of the first. Submit it from the checkout, or set $BATON.
#SBATCH --job-name=baton
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
set -euo pipefail

exec srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  "${BATON:-$SLURM_SUBMIT_DIR/build/baton}" serve --host 0.0.0.0 "$@"
