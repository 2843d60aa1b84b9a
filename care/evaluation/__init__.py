"""What `eval.py` does. Only `agents` and `decoding` import torch, so saved replies are scored without it.

from_model      one way in: a model
from_responses  the other: saved replies
job, config     their flags, and their keys
names, suites   from names and paths to problems
agents          whether the model has tools, and which
decoding        replies or episodes from a model, on any number of ranks
responses       a reply, and its line of predictions.jsonl
saved           replies read from a file
scoring         verdicts
summary         figures
results         both of those, written and printed
compare         two evaluations, question by question
folder          what is on disk, and whose it is
"""
