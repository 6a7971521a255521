"""Everything that was released is still offered, and nothing is added by accident."""

import contextlib
import json
import re
import subprocess

import pytest

import crosslock
from support import ROOT
from support.command import Command

from . import python_surface
from .snapshot import HERE, assert_matches


def test_python_has_the_recorded_names_and_parameters():
    assert_matches("surface/python.txt", list(python_surface.lines()))


def test_node_has_the_recorded_exports():
    lines, entries = [], json.loads((ROOT / "package.json").read_text())["exports"]
    for entry, file in sorted(entries.items()):
        if not file.endswith(".js"):
            continue
        listing = ["node", "-p", f"Object.keys(require({file!r})).join(' ')"]
        values = set(subprocess.check_output(listing, cwd=ROOT, text=True).split())
        declarations = (ROOT / file).with_suffix(".d.ts").read_text()
        types = set(re.findall(r"(?m)^export (?:interface|type) (\w+)", declarations))
        for names in re.findall(r"(?m)^export (?:type )?\{(.*?)\}", declarations):
            types.update(re.findall(r"(\w+)\s*(?:,|$)", names))
        for name in sorted(values | types):
            lines.append(f"crosslock{entry[1:]}: {'' if name in values else 'type '}{name}")
    assert_matches("surface/node.txt", lines)


def test_typescript_types_fit_the_recorded_ones():
    settings = "--noEmit --strict --exactOptionalPropertyTypes --target es2022 --module nodenext --types node"
    command = [ROOT / "node_modules/.bin/tsc", *settings.split(), HERE / "surface/node.mts"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def rust_exports():
    """Read from the source as rustfmt lays it out, because only a nightly rustdoc lists them."""
    source = ROOT / "core/src"

    def documented(path):
        return re.sub(r"#\[doc\(hidden\)\]\s+pub ", "", path.read_text())

    roots = "".join(documented(source / file) for file in ("lib.rs", "backend.rs", "testing/mod.rs"))
    names = set(re.findall(r"\bpub (?:async )?(?:fn|mod|struct|enum|trait|type|const) (\w+)", roots))
    for paths in re.findall(r"\bpub use ([^;]+;)", roots):
        names.update(re.findall(r"(\w+)\s*[,};]", paths))
    yield from names
    for path in source.rglob("*.rs"):
        # These have private types under the same names.
        if path.relative_to(source).parts[0] in ("stores", "simulation"):
            continue
        for kind, body in re.findall(r"(?ms)^impl(?:<.*?>)? (\w+)[^\n]*\{$(.*?)^\}", documented(path)):
            if kind in names:
                methods = re.findall(r"\bpub (?:async |const )?fn (\w+)", body)
                yield from (f"{kind}::{method}" for method in methods)


def test_every_rust_export_is_in_the_file_that_pins_its_signature():
    pinned, exports = (ROOT / "core/tests/surface.rs").read_text(), set(rust_exports())
    assert {"connect", "Client::lock_all", "Lock::timeout", "Proxy::freeze", "Mode"} <= exports
    assert {name for name in exports if not re.search(rf"\b{name}\b", pinned)} == set()


@pytest.fixture
def command(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield Command("binary", tmp_path, cleanup)


def test_command_has_the_recorded_actions_and_flags(command):
    actions = re.search(r"(?s)Commands:\n(.*?)\n\n", command("--help").stdout)[1]
    lines = []
    for action in ["", *sorted(set(re.findall(r"(?m)^  (\w[\w-]*)", actions)) - {"help"})]:
        text = command(*action.split(), "--help").stdout
        lines.append(re.search(r"Usage: (.*)", text)[1])
        flags = re.findall(r"(?m)^ {2,6}((?:-\w, )?--[\w-]+(?: <\w+>)?)", text)
        lines += sorted(f"    {flag}" for flag in flags)
    assert_matches("surface/command.txt", lines)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("run free -- true", 0),
        ("run free -- timeout 0.01 sleep 10", 124),
        ("run free -- sh kills-itself", 128 + 15),
        ("run free -- ./kills-itself", 126),
        ("run free -- ./missing", 127),
        ("run --max-hold 100ms free -- sleep 10", 70),
        ("run --no-wait taken -- true", 75),
        ("run --nonblock taken -- true", 75),
        ("run --wait 0.01 taken -- true", 75),
        ("run --timeout 10ms taken -- true", 75),
        ("run -n -E 9 taken -- true", 9),
        ("run --bogus free -- true", 2),
        ("run --url bogus:// free -- true", 78),
        ("status taken", 0),
        ("status free", 0),
        ("doctor", 0),
        ("doctor --url redis+unix://{folder}/missing.sock?connect_timeout=0.1", 69),
    ],
)
def test_command_exits_with_the_released_code(command, line, code):
    (command.folder / "kills-itself").write_text("kill $$")
    with crosslock.connect(command.url).lock("taken"):
        done = command(*(word.format(folder=command.folder) for word in line.split()))
    assert done.returncode == code, done.stderr


def test_status_has_the_recorded_json_fields(command):
    with crosslock.connect(command.url).lock("taken", metadata="note"):
        status = json.loads(command("status", "--json").stdout)
    fields = {**status, **{f"holders[].{key}": value for key, value in status["holders"][0].items()}}
    assert_matches("surface/status.txt", [f"{key}: {type(fields[key]).__name__}" for key in sorted(fields)])


def recorded_urls():
    url = None
    for line in (HERE / "surface/urls.txt").read_text().splitlines():
        if line.startswith(" "):
            yield from (f"{url}{'&' if '?' in url else '?'}{option}" for option in line.split())
        elif line and not line.startswith("#"):
            yield (url := line)


def test_recorded_urls_are_accepted():
    """`connect` checks a URL in full, and reaches no server."""
    refused = {}
    for url in recorded_urls():
        try:
            crosslock.connect(url).close()
        except crosslock.LockError as error:
            refused[url] = str(error)
    assert refused == {}
