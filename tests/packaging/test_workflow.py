import re
import subprocess
import sys

import pytest

from release import npm
from servers.install import home, install
from support import ROOT

WORKFLOWS = ROOT / ".github" / "workflows"


@pytest.mark.slow
def test_workflows_pass_actionlint():
    install(["actionlint"])
    workflows = list(WORKFLOWS.iterdir())
    assert workflows
    subprocess.run([home("actionlint") / "bin" / "actionlint", *workflows], check=True)


def test_release_builds_each_platform_that_the_npm_package_depends_on():
    assert re.findall(r"- \{ name: ([\w-]+)", (WORKFLOWS / "release.yml").read_text()) == npm.PLATFORMS


@pytest.mark.slow
def test_only_the_tag_of_this_version_may_be_released():
    def complaint(tag):
        done = subprocess.run([sys.executable, "-m", "release.check_tag", tag], cwd=ROOT, capture_output=True)
        assert bool(done.returncode) == bool(done.stderr)
        return done.stderr.decode()

    assert complaint(f"v{npm.VERSION}") == ""
    assert "not of the form" in complaint(f"v{npm.VERSION}-rc.1")
    wrong = complaint("v99.0.0")
    for place in ["package.json", "package-lock.json", "crosslock-python", "dependency on crosslock"]:
        assert f"{place} has {npm.VERSION}" in wrong
