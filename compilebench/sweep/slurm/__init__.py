"""`--executor slurm`: a run whose shards are Slurm jobs."""
