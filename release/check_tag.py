"""`python -m release.check_tag TAG` fails unless every manifest has that tag's version. It needs Cargo."""

import json
import re
import sys

from .npm import VERSION
from .tools import ROOT, run


def versions() -> dict[str, str]:
    """Python's version is that of its crate."""
    lock = json.loads((ROOT / "package-lock.json").read_text(encoding="utf-8"))
    found = {"package.json": VERSION, "package-lock.json": lock["version"]}
    for crate in json.loads(run("cargo", "metadata", "--no-deps", "--format-version=1"))["packages"]:
        found[f"the crate {crate['name']}"] = crate["version"]
        for dependency in crate["dependencies"]:
            if "path" in dependency and dependency["req"] != "*":
                found[f"the dependency on {dependency['name']}"] = dependency["req"].removeprefix("^")
    return found


def main(tag: str) -> None:
    # The registries each spell and treat a pre-release in a way of their own.
    if not re.fullmatch(r"v\d+\.\d+\.\d+", tag):
        sys.exit(f"the tag {tag} is not of the form v1.2.3")
    if others := [f"{place} has {version}" for place, version in versions().items() if f"v{version}" != tag]:
        sys.exit(f"the tag is {tag}, but {', '.join(others)}")


if __name__ == "__main__":
    main(sys.argv[1])
