"""What `care-ablate` does: `sweep` says what to run, `jobs` runs it, `results` compares, and `table` lays that out."""
