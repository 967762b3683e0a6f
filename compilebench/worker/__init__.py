"""What runs in the fork server and its workers. `pipeline` takes one case from start to finish."""
