"""Expected files, comparisons, trends and summaries, as pure functions of rows."""
