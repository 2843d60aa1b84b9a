"""Our decoder under a vision tower from transformers. Nothing outside this folder imports transformers."""
