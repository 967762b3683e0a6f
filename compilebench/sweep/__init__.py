"""The supervising side of a run: plan, schedule, supervise. Nothing here imports torch."""
