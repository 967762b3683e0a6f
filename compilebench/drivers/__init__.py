"""`ab` and `bisect`, which start `compilebench run` under other torches and compare what it writes."""
