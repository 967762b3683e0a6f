"""Walks, copies, records and rewinds a model and its inputs."""
