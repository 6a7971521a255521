//! What an Azure URL says: where the container is, and how to sign in.

use url::Url;

use super::connection_string::{self, FIELDS};
use super::credential::Credential;
use crate::stores::common::http::parse_endpoint;
use crate::stores::common::prelude::*;
use crate::stores::common::tls::Tls;

const VARIABLE: &str = "AZURE_STORAGE_CONNECTION_STRING";
const DEFAULT_CONTAINER: &str = "distributedlocks";
/// What `UseDevelopmentStorage=true` stands for. The key is the emulator's published one.
const EMULATOR: [(&str, &str); 3] = [
    ("account", "devstoreaccount1"),
    (
        "account_key",
        "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==",
    ),
    ("endpoint", "http://127.0.0.1:10000/devstoreaccount1"),
];

/// It has no `Debug`, because it holds a key.
pub(super) struct Account {
    pub container_url: Url,
    pub container: String,
    /// Empty, or ending in `/`.
    pub directory: String,
    pub credential: Credential,
    pub tls: Tls,
}

impl Account {
    /// Leaves `url` naming the container's real address, for messages.
    pub fn take_from(url: &mut StoreUrl, environment: impl Fn(&str) -> Option<String>) -> Result<Account> {
        if url.user.is_some() || url.password.is_some() {
            return Err(Error::config("an Azure URL has no user or password; give the key as account_key"));
        }
        take_host(url)?;
        if !Credential::is_named_in(url) {
            add_connection_string(url, environment(VARIABLE))?;
        }
        if url.take_flag("emulator")? == Some(true) {
            for (option, value) in EMULATOR {
                url.options.entry(option.into()).or_insert(value.into());
            }
        }
        let name = url.take("account");
        let credential = Credential::take_from(url, name.as_deref(), environment)?;
        let mut container_url = take_endpoint(url, name.as_deref())?;
        let (container, directory) = take_location(url)?;
        container_url.set_path(&format!("{}/{container}", container_url.path().trim_end_matches('/')));

        let is_https = container_url.scheme() == "https";
        let tls = Tls::take_from(url, is_https)?;
        if !is_https && (tls.is_on() || matches!(credential, Credential::Entra(_))) {
            return Err(Error::config("identity and the TLS options need an https:// endpoint"));
        }
        url.path = format!("{}/{directory}", container_url.path()).trim_end_matches('/').into();
        let account = Account { container_url, container, directory, credential, tls };
        url.hosts = vec![Host { name: account.host().into(), port: account.container_url.port() }];
        Ok(account)
    }

    pub fn host(&self) -> &str {
        self.container_url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// The host is the account's name, or its whole address.
fn take_host(url: &mut StoreUrl) -> Result<()> {
    let host = match &url.hosts[..] {
        [] => return Ok(()),
        [host] if host.port.is_none() => host.name.to_ascii_lowercase(),
        _ => {
            return Err(Error::config(
                "write an Azure URL as azure://account/container; an emulator's address goes in endpoint",
            ));
        }
    };
    let account = host.split('.').next().unwrap_or_default();
    if url.options.insert("account".into(), account.into()).is_some_and(|other| other != account) {
        return Err(Error::config("the URL names two accounts"));
    }
    if host.contains('.') {
        url.options.entry("endpoint".into()).or_insert(format!("https://{host}"));
    }
    Ok(())
}

fn add_connection_string(url: &mut StoreUrl, text: Option<String>) -> Result<()> {
    let text = text.filter(|text| !text.trim().is_empty()).ok_or_else(|| {
        Error::config(format!("there is no credential; give account_key, sas or identity, or set {VARIABLE}"))
    })?;
    let in_variable = |error: Error| error.reworded(|cause| format!("in {VARIABLE}: {cause}"));
    for (option, value) in connection_string::parse(&text).map_err(in_variable)?.options {
        if !FIELDS.iter().any(|(_, known)| *known == option) {
            return Err(in_variable(Error::config(format!("{option} belongs in the URL"))));
        }
        if option == "account" && url.options.get(&option).is_some_and(|named| *named != value) {
            return Err(Error::config(format!("the URL and {VARIABLE} name different accounts")));
        }
        url.options.entry(option).or_insert(value);
    }
    Ok(())
}

fn take_endpoint(url: &mut StoreUrl, account: Option<&str>) -> Result<Url> {
    let protocol = url.take("protocol").unwrap_or("https".into());
    let suffix = url.take("endpoint_suffix").unwrap_or("core.windows.net".into());
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let text = match (url.take("endpoint"), account) {
        (Some(endpoint), _) => endpoint,
        (None, Some(account)) if is_name(account) => format!("{protocol}://{account}.blob.{suffix}"),
        (None, Some(_)) => return Err(Error::config("an account's name has only letters and digits")),
        (None, None) => return Err(Error::config("no account is named; give AccountName or BlobEndpoint")),
    };
    let endpoint = parse_endpoint("the endpoint", &text)?;
    if endpoint.as_str().split(['.', '/']).any(|part| part.ends_with("-secondary")) {
        return Err(Error::config("the secondary endpoint is a read-only replica; name the primary"));
    }
    Ok(endpoint)
}

/// The container and the directory, in lower case as DistributedLocks has them.
fn take_location(url: &mut StoreUrl) -> Result<(String, String)> {
    let path = url.path.trim_matches('/').to_owned();
    let in_path = path.split_once('/').unwrap_or((&path, ""));
    let mut take = |option: &str, in_path: &str| match url.take(option) {
        Some(_) if !in_path.is_empty() => Err(Error::config(format!("the URL names its {option} twice"))),
        given => Ok(given.as_deref().unwrap_or(in_path).trim_matches('/').to_lowercase()),
    };
    let (mut container, mut directory) = (take("container", in_path.0)?, take("directory", in_path.1)?);
    if container.is_empty() {
        container = DEFAULT_CONTAINER.into();
    }
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric());
    if !(3..=63).contains(&container.len()) || !container.split('-').all(is_word) {
        return Err(Error::config(format!(
            "a container's name is 3 to 63 letters, digits and single inner hyphens, not {container:?}"
        )));
    }
    if !directory.is_empty() {
        directory.push('/');
    }
    Ok((container, directory))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "c2VjcmV0K2tleS9vZit0aGUvYWNjb3VudA==";
    const REAL: &str = "azure://shop.blob.core.windows.net";

    /// The account and its label, with a connection string for `shop` in the environment or none.
    fn parse(text: &str, has_variable: bool) -> Result<(Account, String)> {
        let text = text.replace("KEY", KEY);
        let mut url = connection_string::as_url(&text).unwrap_or_else(|| StoreUrl::parse(&text))?;
        let variable = format!("AccountName=shop;AccountKey={KEY}");
        let environment = |name: &str| (has_variable && name == VARIABLE).then(|| variable.clone());
        let account = Account::take_from(&mut url, environment)?;
        url.refuse_unknown_options()?;
        Ok((account, url.label()))
    }

    #[test]
    fn every_way_to_write_an_account_leads_to_its_container() {
        let portal =
            "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=KEY;EndpointSuffix=core.windows.net";
        let with_sas = "BlobEndpoint=https://shop.blob.core.windows.net/;QueueEndpoint=https://q/;\
                        SharedAccessSignature=sv=2024-11-04&sig=a%2Bb";
        for (text, place, credential) in [
            (portal, "/distributedlocks", "account key"),
            (
                " accountname = shop ; accountkey=KEY;container=Locks;directory=Jobs/;",
                "/locks/jobs",
                "account key",
            ),
            (with_sas, "/distributedlocks", "shared access signature"),
            ("azure://shop/Locks/Jobs/Night?account_key=KEY", "/locks/jobs/night", "account key"),
            ("azure://shop/locks", "/locks", "account key"),
            ("azure:///locks", "/locks", "account key"),
            ("azure://", "/distributedlocks", "account key"),
            ("azure://shop/locks?identity=managed", "/locks", "Entra identity"),
            (
                "https://shop.blob.core.windows.net/locks?sp=rwl&sr=c&sig=a%2Bb",
                "/locks",
                "shared access signature",
            ),
        ] {
            let (account, label) = parse(text, true).unwrap_or_else(|error| panic!("{text}: {error}"));
            assert_eq!((label, account.credential.kind()), (format!("{REAL}{place}"), credential), "{text}");
            assert!(account.tls.is_on());
        }
        for (text, container_url) in [
            ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1/distributedlocks"),
            (
                "AccountName=shop;AccountKey=KEY;EndpointSuffix=core.chinacloudapi.cn",
                "https://shop.blob.core.chinacloudapi.cn/distributedlocks",
            ),
        ] {
            assert_eq!(parse(text, false).unwrap().0.container_url.as_str(), container_url);
        }
    }

    #[test]
    fn an_unusable_url_is_refused_with_its_cause_and_without_its_key() {
        for (text, has_variable, cause) in [
            ("azure://shop/locks", false, "no credential"),
            ("azure://other/locks", true, "different accounts"),
            ("azure://shop:KEY@host/locks", true, "account_key"),
            ("azure://127.0.0.1:10000/locks", true, "endpoint"),
            ("azure://shop/my_locks", true, "container's name"),
            ("azure://shop/locks?container=other", true, "container twice"),
            ("azure://shop-secondary/locks?account_key=KEY", false, "read-only replica"),
            ("azure://shop/locks?account_key=KEY&identity=managed", false, "only one"),
            ("azure://shop/locks?identity=default", false, "managed, workload"),
            ("azure://shop/locks?identity=client_secret", false, "AZURE_TENANT_ID"),
            ("azure://shop/locks?identity=cli&protocol=http", false, "https://"),
            ("azure://shop/locks?sas=sv%3D1", false, "no sig="),
            ("AccountName=shop;AccountKey=KEY!", false, "Base64"),
            ("AccountName=shop;KEY", false, "Name=value"),
            ("\"AccountName=shop;AccountKey=KEY\"", false, "no quotes"),
            ("AccountKey=KEY", false, "AccountName"),
            ("AccountName=shop;AccountKey=KEY;AccountName=other", false, "twice"),
            ("AccountName=shop;AccountKey=KEY;BlobEndpoint=https://host/?sig=KEY", false, "no query"),
            ("AccountName=shop;AccountKey=KEY;contianer=locks", false, "contianer"),
        ] {
            let message = parse(text, has_variable).err().expect(text).to_string();
            assert!(message.contains(cause) && !message.contains(&KEY[..20]), "{text}: {message}");
        }
    }
}
