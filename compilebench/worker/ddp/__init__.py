"""`--ddp N`: the same check and timer, over several ranks that rank 0 leads."""
