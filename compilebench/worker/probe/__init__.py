"""What a worker does for triage: run a part of a model, outline it, or write its script."""
