"""Ways to show a run. Each is a function of the records in a run folder."""
