"""Runs a user's script as it is, several times over, to check and time the models that it calls."""
