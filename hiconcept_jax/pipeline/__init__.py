"""Settings, the run directory and the stages."""
