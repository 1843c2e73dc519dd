"""What each command does, in reading order. Only here and in `runs/` is the disk used."""
