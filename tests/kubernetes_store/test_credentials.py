"""Each way to log in, on the shared server."""

import base64
import contextlib
import json
import re
import shlex

import pytest

import crosslock
from contract.checks import assert_free
from support import urls
from support.command import Command

pytestmark = pytest.mark.stores("kubernetes")


@pytest.fixture
def token(store):
    return urls.secret(store.base_url)


@pytest.fixture
def authority(store, tmp_path):
    text = urls.kubeconfig(store.base_url).read_text()
    path = tmp_path / "ca.crt"
    path.write_bytes(base64.b64decode(re.search(r"certificate-authority-data: (\S+)", text)[1]))
    return path


@pytest.fixture
def write(store, tmp_path, authority):
    """Writes a kubeconfig with relative paths, and gives a store that has only that to go by."""

    def write(user, current="ours", **cluster):
        cluster = {
            "server": f"https://{urls.address(store.base_url)}",
            "certificate-authority": "ca.crt",
            **cluster,
        }
        contexts = {"ours": "crosslock", "other": "kube-system"}
        config = {
            "current-context": current,
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [
                {"name": name, "context": {"cluster": "test", "user": "test", "namespace": namespace}}
                for name, namespace in contexts.items()
            ],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return store.at(f"kubernetes://?kubeconfig={tmp_path / 'config'}")

    return write


@pytest.fixture
def command(tmp_path):
    with contextlib.ExitStack() as cleanup:
        command = Command("binary", tmp_path, cleanup)
        command.env |= {"CROSSLOCK_URL": "kubernetes://", "HOME": str(tmp_path)}
        yield command


def refusal(client, kind=crosslock.StoreError):
    with pytest.raises(kind) as failure:
        client.lock("job").acquire()
    assert not getattr(failure.value, "retryable", False)
    return str(failure.value)


def test_context_gives_the_namespace_and_a_missing_right_is_named(write, token, name):
    store = write({"token": token}, current="other")
    assert "allow the verb create on leases" in refusal(store.connect())
    assert_free(store.connect(context="ours"), name)
    assert 'no context "typo"' in refusal(store.connect(context="typo"), crosslock.ConfigError)


def test_running_client_stays_in_its_first_context(write, name, token):
    client = write({"token": "not yet valid"}).connect()
    assert "401" in refusal(client)
    write({"token": token}, current="other")
    assert_free(client, name)


def test_login_command_is_run_again_only_when_its_token_is_rejected(write, token, tmp_path, name):
    answers = [json.dumps({"kind": "ExecCredential", "status": {"token": each}}) for each in ("stale", token)]
    script = f'echo >>"$RUNS"; [ $(wc -l <"$RUNS") = 1 ] && echo {shlex.quote(answers[0])} || echo "$0"'
    runs = tmp_path / "runs"
    login = {
        "command": "sh",
        "args": ["-c", script, answers[1]],
        "env": [{"name": "RUNS", "value": str(runs)}],
    }
    client = write({"exec": login}).connect()
    for _ in range(3):
        assert_free(client, name)
    assert runs.read_text() == "\n\n"
    assert "no such user" in refusal(
        write({"exec": {"command": "sh", "args": ["-c", "echo no such user >&2; false"]}}).connect()
    )


def test_server_must_have_a_trusted_certificate(write, token, name):
    assert "certificate-authority" in refusal(
        write({"token": token}, **{"certificate-authority": ""}).connect()
    )
    unchecked = {"certificate-authority": "", "insecure-skip-tls-verify": True}
    assert_free(write({"token": token}, **unchecked).connect(), name)


def test_impersonation_is_refused_and_not_ignored(write, token):
    assert "as is not supported" in refusal(
        write({"token": token, "as": "someone"}).connect(), crosslock.ConfigError
    )


def test_kubeconfig_is_found_as_kubectl_finds_it(command, write, token, tmp_path, name):
    def run():
        return command("run", name, "--", "true")

    assert "set KUBECONFIG" in run().stderr
    write({"token": token}, current="")
    (tmp_path / "first").write_text("current-context: ours\n")
    command.env["KUBECONFIG"] = ":".join(str(tmp_path / file) for file in ("missing", "first", "config"))
    assert run().returncode == 0
    del command.env["KUBECONFIG"]
    write({"token": token})
    (tmp_path / ".kube").symlink_to(tmp_path)
    assert run().returncode == 0


def test_pod_needs_no_settings(store, command, token, authority, tmp_path, name):
    (tmp_path / "token").write_text(token)
    (tmp_path / "namespace").write_text("crosslock")
    host, port = urls.address(store.base_url).split(":")
    command.env |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    script = f"mount -t tmpfs none /var/run; mkdir -p {account}; cp token namespace {authority} {account}"
    pod = command.spawn(
        "unshare", "--map-root-user", "--mount", "sh", "-ec", f"{script}; crosslock run {name} -- true"
    )
    done = command.finish(pod)
    assert done.returncode == 0, done.stderr
