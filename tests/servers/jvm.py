"""How the Java servers are run."""

from __future__ import annotations

from .install import java


def command(heap: str) -> list[str]:
    """Java, tuned for a quick start and little work while idle."""
    tuning = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    return [str(java()), f"-Xmx{heap}", "-XX:+ExitOnOutOfMemoryError", *tuning]
