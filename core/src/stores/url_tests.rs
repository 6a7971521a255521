//! Whole URLs, through every store's own parsing.

use proptest::prelude::*;

use super::*;

fn message(url: &str) -> String {
    match target(url) {
        Err(error @ Error::Config { .. }) => error.to_string(),
        other => panic!("{url:?} gave {:?}", other.map(|target| target.label)),
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    for (url, cause) in [
        (" \n", "empty"),
        ("localhost:5432/db", "scheme"),
        ("\"memory://\"", "quotes"),
        ("consul://h/db", "\"consul\""),
        ("etcd://", "host"),
        ("etcd://user@h", "both parts"),
        ("kubernetes://Team_A", "namespace"),
        ("kubernetes://10.0.0.1:6443", "endpoint"),
        ("kubernetes://jobs/extra", "lock_prefix"),
        ("s3://", "bucket"),
        ("s3://127.0.0.1:9000/locks", "endpoint"),
        ("s3://locks?endpoint=minio:9000", "https://"),
        ("s3://locks/a//b", "prefix"),
        ("s3://locks?region=eu/west", "region"),
        ("mongodb://h/db?replicaSit=a", "replicasit"),
        ("mongodb://h/db?collection=a$b", "collection"),
        ("memory://h:99999", "port"),
        ("memory://user:12?word=@host", "%40"),
        ("memory://?tll=5", "\"tll\""),
        ("memory://?ttl=0.5", "1 second"),
        ("memory://?ttl=inf", "7 days"),
        ("memory://?ttl=1&ttl=2", "twice"),
        ("memory://?connect_timeout=0", "connect_timeout"),
        ("memory://?ttl=1M", "capital M"),
        ("memory://?allow_unsafe=evicton", "eviction"),
        ("memory://?allow_unsafe=", "eviction"),
        ("memory://?pool_size=5", "\"pool_size\""),
        ("postgres://h?connect-timeout=5", "\"connect-timeout\""),
        ("postgres://h?maxConnections=5", "\"maxConnections\""),
        ("postgres://h?lockPrefix=a", "\"lockPrefix\""),
        ("postgres://h?targetServerType=secondary", "primary"),
        ("postgres://h?host=a,b&hostaddr=::1,::2,::3", "one for each host"),
        ("mysql://h?read_default_file=my.cnf", "another server"),
        ("mysql://h?connectTimeout=soon", "whole number"),
        ("redis://h?keyPrefix=a:", "lock_prefix"),
        ("redis://h?db=1&virtual_host=2", "contradict"),
        ("memory://?max_held=0", "max_held"),
        ("memory://?create=maybe", "true or false"),
        ("memory://?lock_prefix=%00", "escape"),
        ("file://relative/folder", "three slashes"),
        ("local://folder", "file:///"),
    ] {
        assert!(message(url).contains(cause), "{url}: {}", message(url));
    }
}

#[test]
fn a_password_after_a_wrong_separator_is_refused_and_not_shown() {
    for (url, cause) in [
        ("postgres:///user:SECRET@host/db", "two slashes"),
        ("postgres://user%3ASECRET@host/db", "colon"),
        ("redis://user%3aSECRET@host", "colon"),
        ("postgres://host/db&password=SECRET", "separate"),
        ("postgres://host/db password=SECRET", "separate"),
        ("mysql://host/db?password=a&SECRET", "%26"),
        ("mysql://host/db?password=SECRET&passwd=SECRET2", "contradict"),
        ("redis://host?ssl_password=SECRET", "not encrypted"),
        ("mysql://host;Password=SECRET", "separate"),
        ("postgres://host/db?sslmode=require?password=SECRET", "separate"),
        ("postgres://host/db?connect_timeout=5;password=SECRET", "separate"),
    ] {
        let shown = message(url);
        assert!(shown.contains(cause) && !shown.contains("SECRET"), "{url}: {shown}");
    }
    assert!(StoreUrl::parse("file:///C:/Users/me@example/locks").is_ok());
    assert!(StoreUrl::parse("s://host/db?ttl=5&password=SECRET").is_ok());
    for (url, password) in [("s://app%3Aworker:@host", Some("")), ("s://app%3Aworker:pw@host", Some("pw"))] {
        let url = StoreUrl::parse(url).unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("app:worker"), password));
    }
}

#[test]
fn frameworks_urls_lead_where_they_lead_there() {
    for (url, label) in [
        ("postgres://app:pw@//cloudsql/p:r:i/db", "postgres://app@/cloudsql/p:r:i/db"),
        ("mysql://app:pw@//cloudsql/p:r:i/db", "mysql://app@/cloudsql/p:r:i/db"),
        ("postgres://app@h:1//db", "postgres://app@h:1//db"),
        ("postgresql+pg8000://app@/db?unix_sock=/run/pg/.s.PGSQL.1", "postgresql+pg8000://app@/run/pg:1/db"),
        ("postgresql://app@/db?host=a:1&host=[::1]:2", "postgresql://app@a:1,[::1]:2/db"),
        ("postgresql://app@/db?host=a&host=b&port=1", "postgresql://app@b:1/db"),
        ("prometheus_mysql://h?db=db&username=app&passwd=pw", "prometheus_mysql://app@h/db"),
        ("mysql://app@/db?host=h&unix_socket=/s", "mysql://app@/s/db"),
    ] {
        assert_eq!(target(url).unwrap().label, label);
    }
}

#[test]
fn a_connect_timeout_has_the_unit_that_its_writer_gives_it() {
    for (url, milliseconds) in [
        ("postgres://h?connectTimeout=3", 3000),
        ("mysql://h?connectTimeout=3000", 3000),
        ("redis://h?connectTimeout=3000", 3000),
        ("redis://h?connectTimeout=3000&connect_timeout=1", 1000),
        ("mysql://h?connectTimeout=0", 10_000),
        ("postgres://h?connect_timeout=0", 10_000),
    ] {
        assert_eq!(target(url).unwrap().settings.connect_timeout.as_millis(), milliseconds, "{url}");
    }
}

#[test]
fn allow_unsafe_waives_only_the_checks_that_it_names() {
    for (value, waived) in [
        ("false", [false, false, false]),
        ("eviction", [true, false, false]),
        ("Eviction, replica", [true, true, false]),
        ("true", [true, true, true]),
    ] {
        let waivers = target(&format!("redis://h?allow_unsafe={value}")).unwrap().settings.allow_unsafe;
        assert_eq!(
            ["eviction", "replica", "any other"].map(|check| waivers.covers(check)),
            waived,
            "{value}"
        );
    }
}

const SCHEMES: &str = "(postgres|mysql|mariadb|redis|rediss|cassandra|zookeeper|azure|memory|file|local)";

proptest! {
    #![proptest_config(crate::base::seeded(4000))]

    #[test]
    fn no_url_panics(scheme in SCHEMES, rest in "([:/@?#&=%,;\\[\\]. é\\\\]|[0-9]{1,6}|%[0-9a-f]{2}|h|ttl|host|password){0,14}") {
        drop(target(&format!("{scheme}://{rest}")));
        drop(target(&rest));
    }

    /// People paste passwords without escaping them, which moves their pieces into other parts of the URL.
    #[test]
    fn no_piece_of_an_unescaped_password_is_shown(
        scheme in SCHEMES,
        password in "(SECRET|[:/@?#&=%, ]|12){1,6}",
        tail in "(|/db|/db\\?ttl=5)",
    ) {
        let shown = match target(&format!("{scheme}://user:{password}@host{tail}")) {
            Ok(target) => target.label,
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.to_uppercase().contains("SECRET"), "{shown}");
    }
}
