"""Credentials from where AWS's tools take them. The search for an instance's is always switched off."""

import contextlib
import json
import ssl

import pytest

from servers import tls
from support import urls
from support.command import Command
from support.http_relay import Relay

pytestmark = pytest.mark.stores("s3")


@pytest.fixture
def run(bucket, folder, tmp_path):
    """Takes a lock with the command, which has no other variables of AWS than those given."""
    with contextlib.ExitStack() as cleanup:
        command = Command("binary", tmp_path, cleanup)
        command.env |= {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"}
        (tmp_path / ".aws").mkdir()

        def run(query=f"?endpoint={bucket.endpoint}", **variables):
            command.env |= variables
            return command("run", "--url", f"s3://{bucket.name}/{folder}{query}", "job", "--", "true")

        yield run


def assert_works(done):
    assert done.returncode == 0, done.stderr


def keys(bucket):
    return {"AWS_ACCESS_KEY_ID": bucket.access_key, "AWS_SECRET_ACCESS_KEY": bucket.secret_key}


def test_from_the_environment(run, bucket):
    assert_works(run("", AWS_ENDPOINT_URL_S3=bucket.endpoint, **keys(bucket)))


def test_no_proxy_is_used_without_tls(run, store, bucket):
    with Relay(urls.address(store.base_url)) as proxy:
        assert_works(run(HTTP_PROXY=f"http://127.0.0.1:{proxy.server_port}", **keys(bucket)))
    assert proxy.seen == []


def test_from_a_profile_that_the_url_prefers_to_the_environment(run, bucket, tmp_path):
    lines = [f"{variable.lower()} = {value}" for variable, value in keys(bucket).items()]
    (tmp_path / ".aws/credentials").write_text("\n".join(["[locks]", *lines]))
    (tmp_path / ".aws/config").write_text(f"[profile locks]\nendpoint_url = {bucket.endpoint}\n")
    assert_works(run("?profile=locks", AWS_ACCESS_KEY_ID="other", AWS_SECRET_ACCESS_KEY="other"))


def test_from_a_process(run, bucket, tmp_path):
    printed = {"Version": 1, "AccessKeyId": bucket.access_key, "SecretAccessKey": bucket.secret_key}
    (tmp_path / "keys.json").write_text(json.dumps(printed))
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = cat {tmp_path / 'keys.json'}\n")
    assert_works(run())


def test_none_is_an_error_that_says_what_to_set(run):
    done = run()
    assert (done.returncode, "AWS_ACCESS_KEY_ID" in done.stderr) == (69, True), done.stderr


def test_tls_needs_a_trusted_certificate(run, store, bucket, tmp_path):
    tls.issue(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / tls.CERTIFICATE, tmp_path / tls.KEY)
    relay = Relay(urls.address(store.base_url))
    relay.socket = context.wrap_socket(relay.socket, server_side=True)
    with relay:
        query = f"?endpoint=https://127.0.0.1:{relay.server_port}"
        assert "tls_ca" in run(query, **keys(bucket)).stderr
        assert_works(run(f"{query}&tls_ca={tmp_path / tls.CA}"))
