#!/bin/bash
# From the repository's root, with `rmo` on PATH:
#   sbatch deploy/slurm/retrain.sbatch --set data=/shared/rmo --set interface=ib0
# This job reads the inbox and holds the scheduler. It submits the workers as jobs of their own.
#SBATCH --job-name=rmo-retrain
#SBATCH --dependency=singleton
#SBATCH --time=06:00:00
#SBATCH --cpus-per-task=1
#SBATCH --mem=8G
#SBATCH --output=rmo-retrain-%j.log
set -euo pipefail
# Or the workers' jobs would inherit this job's sizes.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
exec rmo run jobs/retrain-slurm.toml "$@"
