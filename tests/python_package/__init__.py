"""The Python package, apart from what the contract suite covers through it."""
