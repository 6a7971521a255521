"""The benchmark. `make bench` runs it, and docs/benchmarks.md has the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
