//! What a `mongodb://` URL says. The options that are not crosslock's go to the driver.

use mongodb::options::ConnectionString;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::stores::common::prelude::*;

const DEFAULT_DATABASE: &str = "crosslock";
const DEFAULT_COLLECTION: &str = "distributed_locks";
const LONGEST_COLLECTION: usize = 120;

pub(super) struct Options {
    pub address: ConnectionString,
    pub database: String,
    pub collection: String,
    pub create: bool,
    pub connect_timeout: Duration,
}

impl Options {
    pub fn take_from(url: &mut StoreUrl, settings: &Settings) -> Result<Options> {
        let collection = url.take("collection").unwrap_or(DEFAULT_COLLECTION.into());
        if !(1..=LONGEST_COLLECTION).contains(&collection.len())
            || collection.contains('$')
            || collection.starts_with("system.")
        {
            return Err(Error::config(
                "a collection's name has 1 to 120 bytes, no $, and no system. in front",
            ));
        }
        let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let password =
            url.password.as_ref().map(|password| format!(":{}", escaped(password))).unwrap_or_default();
        let login = url.user.as_ref().map(|user| format!("{}{password}@", escaped(user))).unwrap_or_default();
        let host =
            |host: &Host| if host.name.starts_with('/') { escaped(&host.name) } else { host.to_string() };
        let hosts: Vec<_> = url.hosts.iter().map(host).collect();
        // Compass writes this, and the driver does not know it.
        url.options.retain(|option, value| (&**option, &**value) != ("authMechanism", "DEFAULT"));
        let mut query = Vec::new();
        for (option, value) in std::mem::take(&mut url.options) {
            query.push(format!("{option}={}", escaped(&value)));
            if ["password", "properties"].iter().any(|end| option.to_lowercase().ends_with(end)) {
                url.secrets.push(value);
            }
        }
        let database = escaped(url.path.trim_matches('/'));
        let address = format!("{}://{login}{}/{database}?{}", url.scheme, hosts.join(","), query.join("&"));
        let address = ConnectionString::parse(address.trim_end_matches('?')).map_err(|cause| {
            let cause =
                url.secrets.iter().fold(cause.kind.to_string(), |cause, secret| cause.replace(secret, "***"));
            Error::config(format!("the URL is not MongoDB's: {cause}"))
        })?;
        Ok(Options {
            database: address.default_database.clone().unwrap_or(DEFAULT_DATABASE.into()),
            address,
            collection,
            create: settings.create,
            connect_timeout: settings.connect_timeout,
        })
    }

    /// How long the server may work on one request.
    pub fn limit_ms(&self) -> i32 {
        self.connect_timeout.as_millis().try_into().unwrap_or(i32::MAX).max(1)
    }
}

#[test]
fn urls_of_atlas_and_mongoose_work_unchanged() {
    for (text, database) in [
        (
            "mongodb+srv://app:p%40ss@cluster0.ab1cd.mongodb.net/?retryWrites=true&w=majority&appName=Cluster0",
            "crosslock",
        ),
        (
            "mongodb://app:pw@a:27017,b:27017,c:27017/shop?ssl=true&replicaSet=atlas-x-shard-0&authSource=admin",
            "shop",
        ),
        (
            "mongodb://localhost/my-app?useNewUrlParser=true&socketTimeoutMS=1000&connectTimeoutMS=3000",
            "my-app",
        ),
        ("mongodb://[::1]?w=0&readPreference=secondary&compressors=zstd&maxPoolSize=5", "crosslock"),
        ("mongodb://a:b@h/?authMechanism=DEFAULT&readPreferenceTags=dc:a&readPreferenceTags=", "crosslock"),
        ("mongodb://%2Ftmp%2Fmongodb-27017.sock/shop", "shop"),
    ] {
        let mut url = StoreUrl::parse(text).unwrap();
        url.translate_options("mongodb").unwrap();
        let settings = Settings::take_from(&mut url).unwrap();
        let options = Options::take_from(&mut url, &settings).unwrap();
        assert_eq!(options.database, database);
        assert!(options.address.read_preference.is_none() && options.address.write_concern.is_none());
    }
}
