"""The commands, one file each. They parse and print, nothing else."""
