"""The built-in suites. Each is a folder with a catalog.toml and a loader.py."""
