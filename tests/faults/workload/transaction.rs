//! The Rust workload's transaction locks, through sqlx.

use crosslock::Client;
use serde_json::Value;
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, Executor, PgConnection};
use tokio::time::{sleep, timeout};

use crate::unix::{
    PLAN, is_flagged, now, record, record_ask, record_at, record_error, record_grant, seconds, text,
};

/// `kept` is the connection of the step before, if that ended well.
pub async fn attempt(client: &Client, kept: &mut Option<PgConnection>, hold: &str, step: &Value) {
    record_ask(hold, text(&step["name"]), step);
    let problem = match timeout(seconds(&step["limit"]), transact(client, kept, hold, step)).await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer".into(),
    };
    record("outage", hold, Value::from(problem));
    record("ended", hold, "");
}

async fn transact(
    client: &Client,
    kept: &mut Option<PgConnection>,
    hold: &str,
    step: &Value,
) -> sqlx::Result<()> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => {
            let options: PgConnectOptions = text(&PLAN["database"]).parse()?;
            // PgBouncer rejects this setting.
            PgConnection::connect_with(&options.extra_float_digits(None)).await?
        }
    };
    let mut transaction = connection.begin().await?;
    transaction.execute(text(&PLAN["after_begin"])).await?;
    let lock = client.transaction_lock(&mut transaction, text(&step["name"]));
    if let Err(error) = lock.timeout(seconds(&step["timeout"])).await {
        record_error(hold, &error);
        transaction.rollback().await?;
    } else {
        record_grant(hold, None);
        let until = now() + seconds(&step["hold"]);
        loop {
            let before = now();
            transaction.execute("SELECT 1").await?;
            record_at(before, "valid", hold, "");
            if now() >= until || is_flagged("faults_ended") {
                break;
            }
            sleep(seconds(&PLAN["check_every"])).await;
        }
        record("release", hold, "");
        if step["fails"] == true {
            transaction.rollback().await?
        } else {
            transaction.commit().await?
        }
        record("released", hold, "");
    }
    *kept = Some(connection);
    Ok(())
}
