"""Finds suites and reads their catalogs. `api` is what a suite's loader may import."""
