"""What is stored in a run folder or sent between processes. Nothing here imports torch."""
