use proptest::prelude::*;

use super::*;

fn message(url: &str) -> String {
    match crate::connect(url) {
        Err(error @ Error::Config { .. }) => error.to_string(),
        other => panic!("{url:?} gave {other:?}"),
    }
}

#[test]
fn every_part_of_a_url_is_decoded() {
    let mut url =
        StoreUrl::parse("Store+Driver://us%40er:p@ss%2F:w@h1:1,[::1]:2,h3/a%20b?x=1+%26&flag=YES").unwrap();
    assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("us@er"), Some("p@ss/:w")));
    assert_eq!(url.label(), "store+driver://us@er@h1:1,[::1]:2,h3/a b");
    assert_eq!(url.hosts[1], Host { name: "::1".into(), port: Some(2) });
    assert_eq!(url.take("x").as_deref(), Some("1+&"));
    assert_eq!(url.take_flag("flag").unwrap(), Some(true));
}

#[test]
fn a_socket_can_stand_for_the_host_or_leave_it_out() {
    assert_eq!(StoreUrl::parse("s://%2Frun%2Fpg/db").unwrap().hosts[0].name, "/run/pg");
    let url = StoreUrl::parse("s://me:pw@/db?host=/run/pg").unwrap();
    assert_eq!((url.hosts.len(), url.user.as_deref()), (0, Some("me")));
}

#[test]
fn durations_work_as_people_type_them() {
    for (text, milliseconds) in
        [("5", 5000), ("0.5", 500), ("30s", 30_000), ("500ms", 500), (" 1m 30s ", 90_000), ("1.5s", 1500)]
    {
        assert_eq!(parse_duration("ttl", text).unwrap().as_millis(), milliseconds, "{text}");
    }
    for text in ["", "-1", "nan", "soon", "5 parsecs"] {
        assert!(parse_duration("ttl", text).unwrap_err().to_string().starts_with("ttl "), "{text}");
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    for (url, cause) in [
        (" \n", "empty"),
        ("localhost:5432/db", "scheme"),
        ("\"memory://\"", "quotes"),
        ("mongodb://h/db", "\"mongodb\""),
        ("memory://h:99999", "port"),
        ("memory://user:12?word=@host", "%40"),
        ("memory://?tll=5", "\"tll\""),
        ("memory://?ttl=0.5", "1 second"),
        ("memory://?ttl=inf", "7 days"),
        ("memory://?ttl=1&ttl=2", "twice"),
        ("memory://?connect_timeout=0", "connect_timeout"),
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
        ("mysql://host;Password=SECRET", "separate"),
        ("postgres://host/db?sslmode=require?password=SECRET", "separate"),
        ("postgres://host/db?connect_timeout=5;password=SECRET", "separate"),
    ] {
        let shown = message(url);
        assert!(shown.contains(cause) && !shown.contains("SECRET"), "{url}: {shown}");
    }
    assert!(StoreUrl::parse("file:///C:/Users/me@example/locks").is_ok());
    assert!(StoreUrl::parse("s://host/db?ttl=5&password=SECRET").is_ok());
    for (url, password) in [("s://app%3Aworker:@host", None), ("s://app%3Aworker:pw@host", Some("pw"))] {
        let url = StoreUrl::parse(url).unwrap();
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("app:worker"), password));
    }
}

const SCHEMES: &str = "(postgres|mysql|mariadb|redis|rediss|cassandra|zookeeper|azure|memory|file|local)";

proptest! {
    #![proptest_config(crate::simulation::seeded(4000))]

    #[test]
    fn no_url_panics(scheme in SCHEMES, rest in "([:/@?#&=%,;\\[\\]. é\\\\]|[0-9]{1,6}|%[0-9a-f]{2}|h|ttl|host|password){0,14}") {
        drop(crate::connect(format!("{scheme}://{rest}")));
        drop(crate::connect(rest));
    }

    /// People paste passwords without escaping them, which moves their pieces into other parts of the URL.
    #[test]
    fn no_piece_of_an_unescaped_password_is_shown(
        scheme in SCHEMES,
        password in "(SECRET|[:/@?#&=%, ]|12){1,6}",
        tail in "(|/db|/db\\?ttl=5)",
    ) {
        let shown = match crate::connect(format!("{scheme}://user:{password}@host{tail}")) {
            Ok(client) => format!("{client} {client:?}"),
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.to_uppercase().contains("SECRET"), "{shown}");
    }
}
