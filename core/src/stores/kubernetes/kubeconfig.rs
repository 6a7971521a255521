//! Finding the server and the login, in a pod or in a kubeconfig file. All of it may block.

use std::env::{home_dir, split_paths, var, var_os};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::options::Options;
use crate::stores::common::prelude::*;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The server, the user and the namespace. A pod's are put into a kubeconfig's terms.
pub(super) struct Context {
    /// A pod's has none.
    pub name: Option<String>,
    pub namespace: String,
    pub cluster: Entry,
    pub user: Entry,
}

pub(super) struct Entry {
    pub fields: Value,
    /// Its paths are relative to this.
    folder: PathBuf,
}

impl Context {
    /// `name` is the context to use, in place of the file's current one.
    pub fn find(options: &Options, name: Option<&str>) -> Result<Context> {
        let listed = var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files: Vec<PathBuf> = match (&options.kubeconfig, listed, var("KUBERNETES_SERVICE_HOST")) {
            (Some(file), ..) => vec![file.into()],
            (_, Some(list), _) => split_paths(&list).filter(|file| file.exists()).collect(),
            (_, _, Ok(host)) if name.is_none() => return Context::of_pod(host),
            _ => {
                Vec::from_iter(home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists()))
            }
        };
        if files.is_empty() {
            return Err(Error::config(
                "this is no pod, and there is no kubeconfig; set KUBECONFIG, or add ?kubeconfig= to the URL",
            ));
        }
        Context::of_files(&files, name)
    }

    fn of_pod(host: String) -> Result<Context> {
        let host =
            Host { name: host, port: var("KUBERNETES_SERVICE_PORT").ok().and_then(|port| port.parse().ok()) };
        let entry = |fields| Entry { fields, folder: SERVICE_ACCOUNT.into() };
        let namespace = read(&Path::new(SERVICE_ACCOUNT).join("namespace")).map_err(|error| {
            error.reworded(|cause| format!("{cause}; set automountServiceAccountToken for the pod"))
        })?;
        Ok(Context {
            name: None,
            namespace: namespace.trim().into(),
            cluster: entry(json!({ "server": format!("https://{host}"), "certificate-authority": "ca.crt" })),
            user: entry(json!({ "tokenFile": "token" })),
        })
    }

    /// The first file that defines a name decides what it means.
    fn of_files(files: &[PathBuf], name: Option<&str>) -> Result<Context> {
        let parse = |file: &PathBuf| {
            let bad = |cause: yaml_serde::Error| {
                let line = cause.location().map_or(1, |place| place.line());
                Error::config(format!("the kubeconfig {file:?} is not YAML at line {line}"))
            };
            Ok((
                yaml_serde::from_str::<Value>(&read(file)?).map_err(bad)?,
                file.parent().unwrap_or(file).to_owned(),
            ))
        };
        let files = files.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let entry = |kind: &str, name: &str| {
            let found = files.iter().find_map(|(file, folder)| {
                let entry =
                    file[format!("{kind}s")].as_array()?.iter().find(|entry| entry["name"] == name)?;
                Some(Entry { fields: entry[kind].clone(), folder: folder.clone() })
            });
            found.ok_or_else(|| Error::config(format!("the kubeconfig has no {kind} {name:?}")))
        };
        let current = || {
            files
                .iter()
                .find_map(|(file, _)| file["current-context"].as_str().filter(|name| !name.is_empty()))
        };
        let name = name.or_else(current).ok_or_else(|| {
            Error::config("the kubeconfig has no current context; add ?context= to the URL")
        })?;
        let context = entry("context", name)?;
        Ok(Context {
            name: Some(name.into()),
            namespace: context.text("namespace").unwrap_or("default").into(),
            cluster: entry("cluster", context.text("cluster").unwrap_or_default())?,
            user: match context.text("user") {
                Some(user) => entry("user", user)?,
                None => Entry { fields: Value::Null, folder: PathBuf::new() },
            },
        })
    }
}

impl Entry {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields[field].as_str().filter(|text| !text.is_empty())
    }

    /// What is in the file that `field` names.
    pub fn file(&self, field: &str) -> Result<Option<String>> {
        self.text(field).map(|path| read(&self.folder.join(path))).transpose()
    }

    /// PEM text, from the kubeconfig itself or from a file.
    pub fn pem(&self, field: &str) -> Result<Option<String>> {
        let Some(data) = self.text(&format!("{field}-data")) else { return self.file(field) };
        let pem = BASE64_STANDARD.decode(data.trim()).ok().and_then(|pem| String::from_utf8(pem).ok());
        pem.map(Some).ok_or_else(|| Error::config(format!("the kubeconfig's {field}-data is not base64")))
    }

    /// Runs the user's login command, and gives the `status` that it prints.
    pub fn run_login_command(&self) -> Result<Value> {
        let exec = &self.fields["exec"];
        let (program, list) = (exec["command"].as_str().unwrap_or_default(), |field| exec[field].as_array());
        let path = if program.contains(std::path::is_separator) {
            self.folder.join(program)
        } else {
            program.into()
        };
        let variables = list("env").into_iter().flatten();
        let info = json!({ "apiVersion": exec["apiVersion"], "kind": "ExecCredential", "spec": { "interactive": false } });
        let failed =
            |cause: &str| Error::refused(format!("the kubeconfig's login command {program:?} {cause}"));
        let output = Command::new(path)
            .args(list("args").into_iter().flatten().filter_map(Value::as_str))
            .envs(variables.filter_map(|variable| variable["name"].as_str().zip(variable["value"].as_str())))
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(Stdio::null())
            .output()
            .map_err(|cause| failed(&format!("cannot be run: {cause}")))?;
        if !output.status.success() {
            return Err(failed(&format!("failed: {:?}", String::from_utf8_lossy(&output.stderr).trim())));
        }
        let credential = serde_json::from_slice::<Value>(&output.stdout).ok();
        credential
            .and_then(|credential| credential.get("status").cloned())
            .ok_or_else(|| failed("printed no ExecCredential"))
    }
}

fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).map_err(|cause| Error::config(format!("cannot read {file:?}: {cause}")))
}
