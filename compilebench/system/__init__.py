"""The operating system: cores, memory, disks, files, processes and the secrets in the environment."""
