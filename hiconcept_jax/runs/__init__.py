"""Settings, the identity that follows from them, and the files of a run."""
