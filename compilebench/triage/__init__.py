"""`compilebench triage`: from a failing row to a bug report. Like a sweep, it never imports torch."""
