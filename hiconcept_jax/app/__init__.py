"""Settings, the folders that jobs write, and what each command does, in reading order."""
