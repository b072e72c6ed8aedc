"""Finding strategies among the trials' profiles, and explaining the choice of one."""
