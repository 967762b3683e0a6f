"""The verdict: record runs, derive tolerances from eager's, and judge the compiled one."""
