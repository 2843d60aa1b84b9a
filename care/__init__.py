"""Teach vision-language models to reason by RL with verifiable rewards."""
