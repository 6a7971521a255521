"""The measured programs. Each answers a line on standard input with a line of JSON."""
