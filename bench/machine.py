"""Says where a run was made, and against what."""

import json
import os
import platform
import re
import subprocess
from datetime import date
from importlib import metadata
from pathlib import Path

from . import ROOT
from .harness import Plan


def _output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def _peers() -> list[str]:
    folder = ROOT / "bench"
    versions = {name: metadata.version(name) for name in (folder / "requirements.txt").read_text().split()}
    for name in json.loads((folder / "package.json").read_text())["dependencies"]:
        versions[name] = json.loads((folder / "node_modules" / name / "package.json").read_text())["version"]
    return [f"{name} {version}" for name, version in versions.items()]


def setting(plan: Plan, *, debug: bool) -> str:
    """Call it before the run, so that the load is that of others."""
    models = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    hardware = f"{len(os.sched_getaffinity(0))} cores of {next(iter(models), platform.machine())}"
    builds = "**debug builds, so the figures mean nothing**" if debug else "release builds"
    commit = _output("git", "describe", "--always", "--dirty")
    return "\n".join(
        [
            f"- **Run:** {date.today()}, commit {commit}, {builds}, "
            f"{plan.rounds} rounds of {plan.seconds:g} s.",
            f"- **Machine:** {hardware}, {gibibytes:.0f} GiB, Linux {platform.release()}, "
            f"with a load of {os.getloadavg()[0]:.1f} at the start.",
            f"- **Languages:** Python {platform.python_version()}, Node {_output('node', '--version')[1:]}, "
            f"Rust {_output('rustc', '--version').split()[1]}.",
            f"- **Peers and their drivers:** {', '.join(_peers())}.",
        ]
    )
