"""What `care-ablate` does: `sweep` says what to run, `jobs` runs it, and `results` compares."""
