"""`python -m release.try_out` installs what is in dist/, and has each language respect the others' lock.

It needs no Rust, no server and no shell, so it runs on every platform.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from .tools import ROOT, find, run

DIST = ROOT / "dist"

# Each prints whether it got the lock, runs its arguments while it has it, and releases it.
PYTHON = """
import asyncio, crosslock, subprocess, sys

async def main():
    try:
        async with crosslock.lock("job", timeout=0.2):
            print("taken", flush=True)
            if sys.argv[1:]:
                subprocess.run(sys.argv[1:], check=True)
    except crosslock.LockTimeout:
        print("busy")

asyncio.run(main())
"""
NODE = """
import { execFileSync } from "node:child_process";
import { LockTimeout, withLock } from "crosslock";

const [program, ...words] = process.argv.slice(2);
await withLock("job", { timeoutMs: 200 }, () => {
  console.log("taken");
  if (program) console.log(execFileSync(program, words, { encoding: "utf8" }));
}).catch((error) => console.log(error instanceof LockTimeout ? "busy" : error));
"""


def install(app: Path) -> tuple[list[str], list[str], list[str]]:
    """Gives the Python program, the Node program, and each delivery of the command."""
    run(sys.executable, "-m", "venv", "--without-pip", app / "env")
    scripts = app / "env" / ("Scripts" if os.name == "nt" else "bin")
    python = find(scripts / ("python.exe" if os.name == "nt" else "python"))
    wheels = ["--no-index", "--only-binary=:all:", f"--find-links={DIST}"]
    run(sys.executable, "-m", "pip", "--python", python, "install", *wheels, "crosslock")
    (app / "package.json").write_text("{}")
    run("npm", "install", "--offline", "--no-audit", "--no-fund", *DIST.glob("*.tgz"), cwd=app)
    [archive] = [*DIST.glob("crosslock-*-*.tar.gz"), *DIST.glob("*.zip")]
    shutil.unpack_archive(archive, app / "binary")
    (app / "take.py").write_text(PYTHON)
    (app / "take.mjs").write_text(NODE)
    folders = [scripts, app / "node_modules/.bin", app / "binary"]
    commands = [shutil.which("crosslock", path=it) or sys.exit(f"{it} has no command") for it in folders]
    return [python, "take.py"], [find("node"), "take.mjs"], commands


def main(app: Path) -> None:
    python, node, commands = install(app)
    cases = [(python + node, "taken busy"), (node + python, "taken busy")]
    for command in commands:
        cases += [([command, "run", "-n", "job", "--", *rival], "busy") for rival in [python, node]]
    for words, expected in cases:
        printed = " ".join(run(*words, cwd=app, CROSSLOCK_URL=(app / "locks").as_uri()).split())
        if printed != expected:
            sys.exit(f"{' '.join(words)} printed {printed!r}, not {expected!r}")
    print(f"{len(cases)} pairs of programs excluded each other")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
