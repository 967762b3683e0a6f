"""The suite's networks. The catalog imports each module only when it is needed, as some need extras."""
