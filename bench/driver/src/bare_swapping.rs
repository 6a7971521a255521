//! As [`crate::bare`], for the stores that are built on compare and swap.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mongodb::bson::doc;
use reqsign_aws_v4::{RequestSigner, StaticCredentialProvider};
use reqsign_core::{Context, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::{Value, json};
use url::Url;

use crate::bare::{STAMP, TOKEN, TTL_SECONDS, require};
use crate::{Result, measure};

async fn send(request: RequestBuilder, body: Value) -> Result<Value> {
    let reply = request.header("content-type", "application/json").body(body.to_string()).send().await?;
    Ok(serde_json::from_slice(&reply.error_for_status()?.bytes().await?)?)
}

fn options_of(url: &Url) -> HashMap<String, String> {
    url.query_pairs().into_owned().collect()
}

pub async fn kubernetes(url: &str, names: Vec<String>) -> Result {
    let url = Url::parse(url)?;
    let options = options_of(&url);
    let config: Value = yaml_serde::from_str(&std::fs::read_to_string(&options["kubeconfig"])?)?;
    let field = |pointer| config.pointer(pointer).and_then(Value::as_str).ok_or(pointer);
    let authority = BASE64_STANDARD.decode(field("/clusters/0/cluster/certificate-authority-data")?)?;
    let client = Client::builder().tls_certs_only([Certificate::from_pem(&authority)?]).build()?;
    let (token, endpoint) = (field("/users/0/user/token")?, &options["endpoint"]);
    let leases = format!("{endpoint}/apis/coordination.k8s.io/v1/namespaces/{}/leases", url.authority());
    let time = "2027-01-01T00:00:00.000000Z";
    measure(names, async |name| {
        let lease = json!({
            "metadata": { "name": name, "labels": { "crosslock/kind": "lock" }, "annotations": { "crosslock/record": STAMP } },
            "spec": { "holderIdentity": TOKEN, "leaseDurationSeconds": TTL_SECONDS, "acquireTime": time, "renewTime": time },
        });
        let made = &send(client.post(&leases).bearer_auth(token), lease).await?["metadata"];
        let conditions = json!({ "preconditions": { "uid": made["uid"], "resourceVersion": made["resourceVersion"] } });
        send(client.delete(format!("{leases}/{name}")).bearer_auth(token), conditions).await.map(drop)
    })
    .await
}

pub async fn s3(url: &str, names: Vec<String>) -> Result {
    let url = Url::parse(url)?;
    let (options, client) = (options_of(&url), Client::new());
    let keys = StaticCredentialProvider::new(url.username(), url.password().unwrap_or_default());
    let context = Context::new().with_crypto(RustCryptoProvider::new());
    let signer = Signer::new(context, keys, RequestSigner::new("s3", &options["region"]));
    let send = async |request: http::request::Builder, body: &'static str| -> Result<reqwest::Response> {
        let (mut head, body) = request.body(body)?.into_parts();
        signer.sign(&mut head, None).await?;
        Ok(client.execute(http::Request::from_parts(head, body).try_into()?).await?.error_for_status()?)
    };
    let folder = format!("{}/{}{}", options["endpoint"], url.host_str().unwrap_or_default(), url.path());
    measure(names.iter().map(|name| format!("{folder}/{name}")).collect(), async |object| {
        let made = send(http::Request::put(&*object).header("if-none-match", "*"), STAMP).await?;
        send(http::Request::delete(&*object).header("if-match", &made.headers()["etag"]), "").await.map(drop)
    })
    .await
}

pub async fn etcd(url: &str, names: Vec<String>) -> Result {
    let (hosts, prefix) = url.trim_start_matches("etcd://").split_once('/').ok_or("no prefix")?;
    let (host, client) = (hosts.split(',').next().unwrap_or(hosts), Client::new());
    let post = |path: &str| client.post(format!("http://{host}/v3/{path}"));
    let transact = async |condition, action| -> Result<Value> {
        let answer = send(post("kv/txn"), json!({ "compare": [condition], "success": [action] })).await?;
        require(answer["succeeded"] == true).map(|()| answer["header"]["revision"].clone())
    };
    measure(names, async |name| {
        let key = |end| BASE64_STANDARD.encode(format!("/{prefix}/{name}{end}"));
        let lease = &send(post("lease/grant"), json!({ "TTL": TTL_SECONDS })).await?["ID"];
        let is_free =
            json!({ "key": key("/"), "range_end": key("0"), "target": "CREATE", "create_revision": 0 });
        let put = json!({ "key": key("/1"), "value": BASE64_STANDARD.encode(STAMP), "lease": lease });
        let revision = transact(is_free, json!({ "request_put": put })).await?;
        let is_unchanged = json!({ "key": key("/1"), "target": "MOD", "mod_revision": revision });
        transact(is_unchanged, json!({ "request_delete_range": { "key": key("/1") } })).await?;
        // crosslock does not wait for this either.
        tokio::spawn(post("lease/revoke").body(json!({ "ID": lease }).to_string()).send());
        Ok(())
    })
    .await
}

pub async fn mongodb(url: &str, names: Vec<String>) -> Result {
    let database = mongodb::Client::with_uri_str(url).await?.default_database().ok_or("no database")?;
    measure(names, async |name| {
        let filter = doc! { "_id": &*name, "crosslock": STAMP, "lockId": TOKEN };
        let fields = doc! { "acquiredAt": "$$NOW", "expiresAt": { "$add": ["$$NOW", 1000 * TTL_SECONDS] } };
        for mut command in [
            doc! { "update": "distributed_locks", "updates": [{ "q": &filter, "u": [{ "$set": fields }], "upsert": true }] },
            doc! { "delete": "distributed_locks", "deletes": [{ "q": &filter, "limit": 1 }] },
        ] {
            command.insert("writeConcern", doc! { "w": "majority" });
            require(database.run_command(command).await?.get_i32("n")? == 1)?;
        }
        Ok(())
    })
    .await
}
