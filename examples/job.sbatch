#!/bin/bash
# Usage: sbatch job.sbatch SCRIPT [ARGUMENTS]
#
# One task on each node is enough, since it uses all the cores that it is given.
#SBATCH --job-name=partita
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=00:30:00

# Load your site's MPI module here, and activate the environment that has Partita.
partita run --explain -n "$SLURM_NTASKS" "$@"
