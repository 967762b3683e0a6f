"""--coverage and --since: what each case executed, and so which cases an edit can affect."""
