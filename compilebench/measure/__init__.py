"""What runs in a worker: build, check, compile, time."""
