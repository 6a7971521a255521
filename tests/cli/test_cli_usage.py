"""Flags, help, completions, colour, and the choice of store."""

import json

import pytest

import crosslock


def test_version_is_the_packages_own(cli):
    assert cli("--version").stdout == f"crosslock {crosslock.__version__}\n"


def test_bad_flag_prints_usage_and_exits_2(cli):
    done = cli("run", "--bogus", "job", "--", "true")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage: crosslock run" in done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "",
        "unknown",
        "run job",
        "run job --",
        "run job true",
        "run -n -w 1 job -- true",
        "run -w -1 job -- true",
        "run -w nan job -- true",
        "run --ttl soon job -- true",
        "run -E 256 job -- true",
        "status --url local:// --url-file url",
        "--url local:// status --url-file url",
        "break",
    ],
)
def test_each_kind_of_bad_command_line_prints_usage_and_exits_2(binary, line):
    done = binary(*line.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage: crosslock" in done.stderr


def test_command_without_the_dashes_before_it_gets_a_tip(binary):
    assert "put '--' between" in binary("run", "job", "ls", "-l").stderr
    assert "put '--' between" not in binary("run", "--bogus", "job", "--", "ls").stderr


@pytest.mark.parametrize("before", ["", "doctor", "run job", "run --ttl", "status --url-file"])
def test_misplaced_url_is_not_repeated(binary, before):
    for url in ["postgres://app:hunter22@db/app", "AccountName=a;AccountKey=hunter22"]:
        done = binary(*before.split(), url)
        assert done.returncode in (2, 78)
        assert "hunter22" not in done.stdout + done.stderr


@pytest.mark.parametrize("action", ["", "run", "status", "break", "doctor", "completions"])
def test_help_has_examples_and_does_not_show_the_url(binary, action):
    done = binary(*action.split(), "--help")
    assert done.returncode == 0
    assert "Examples:\n" in done.stdout
    assert binary.url not in done.stdout


def test_bash_completes_actions_and_flags(cli):
    script = """
        source <(crosslock completions bash)
        COMP_WORDS=(crosslock doc) COMP_CWORD=1; _crosslock crosslock doc crosslock; echo $COMPREPLY
        COMP_WORDS=(crosslock run --mi) COMP_CWORD=2; _crosslock crosslock --mi run; echo $COMPREPLY
    """
    assert cli.finish(cli.spawn("bash", "-c", script)).stdout.split() == ["doctor", "--min-hold"]


@pytest.mark.parametrize("word", ["doctor", "--help"])
def test_colour_appears_only_on_a_terminal_without_no_color(binary, word):
    def screen():
        terminal = binary.on_terminal("crosslock", word)
        assert terminal.exit_code() == 0
        return terminal.screen

    assert "\x1b" not in binary(word).stdout
    assert "\x1b[" in screen()
    binary.env["NO_COLOR"] = "1"
    assert "\x1b" not in screen()


def test_url_and_url_file_come_before_the_variable(binary):
    def store(*words):
        return json.loads(binary(*words, "--json").stdout)["store"]

    other = (binary.folder / "other").as_uri()
    (binary.folder / "url").write_text(f"{other}\n")
    assert store("status") == binary.url
    assert store("status", "--url", other) == store("--url", other, "status") == other
    assert store("status", "--url-file", "url") == other


def test_missing_variable_warns_once_and_an_empty_one_is_refused(cli):
    cli.env["CROSSLOCK_URL"] = ""
    done = cli("status")
    assert done.returncode == 78
    assert "CROSSLOCK_URL" in done.stderr
    del cli.env["CROSSLOCK_URL"]
    assert cli("status").stderr.count("only this user's processes") == 1
    assert cli("status", "--url", "local://").stderr == ""
