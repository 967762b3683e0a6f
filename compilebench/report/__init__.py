"""Reports on one run or many: HTML, Markdown, JUnit XML and JSON."""
