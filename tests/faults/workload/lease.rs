//! The Rust workload's leases.

use crosslock::{Client, Error};
use serde_json::Value;

use crate::unix::{
    PLAN, is_flagged, now, record, record_ask, record_at, record_error, record_grant, seconds, text,
};

pub async fn attempt(client: &Client, hold: &str, step: &Value) {
    let (leases, name) = (client.leases(hold, seconds(&PLAN["ttl"])).unwrap(), text(&step["name"]));
    record_ask(hold, name, step);
    let answer = if step["claims"] == true { leases.claim(name).await } else { leases.acquire(name).await };
    if let Err(error) = answer {
        return record_error(hold, &error);
    }
    record_grant(hold, None);
    for _ in (0..step["renewals"].as_u64().unwrap()).take_while(|_| !is_flagged("faults_ended")) {
        tokio::time::sleep(seconds(&step["hold"])).await;
        let before = now();
        match leases.renew(name).await {
            Ok(()) => record_at(before, "renewed", hold, ""),
            Err(Error::Lost { .. }) => {
                record("lost", hold, "");
                return record("ended", hold, "");
            }
            Err(error) => record_error(hold, &error),
        }
    }
    if step["fails"] == false {
        record("release", hold, "");
        match leases.release(name).await {
            Ok(()) | Err(Error::Lost { .. }) => {}
            Err(error) => record_error(hold, &error),
        }
    }
    record("ended", hold, "");
}
