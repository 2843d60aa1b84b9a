"""care-rl beside its peers: `make bench`."""
