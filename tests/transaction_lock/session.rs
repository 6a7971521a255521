//! A database session of sqlx, driven by the commands that sessions.py describes.

use std::time::Duration;

use crosslock::Error;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Postgres, Row, Transaction};

fn next_command() -> Option<Value> {
    Some(serde_json::from_str(&std::io::stdin().lines().next()?.unwrap()).unwrap())
}

fn reply(result: sqlx::Result<Option<String>>) {
    match result {
        Ok(value) => println!("{}", json!({"ok": value})),
        Err(error) => println!("{}", json!({"error": "sqlx", "message": error.to_string()})),
    }
}

async fn sql(connection: &mut PgConnection, command: &Value) -> sqlx::Result<Option<String>> {
    let rows = connection.fetch_all(AssertSqlSafe(command[1].as_str().unwrap().to_owned())).await?;
    rows.first().map(|row| row.try_get(0)).transpose()
}

async fn lock(transaction: &mut Transaction<'_, Postgres>, command: &Value) -> crosslock::Result<()> {
    let name = command[1].as_str().unwrap();
    let lock = match command[3].as_str() {
        Some(url) => crosslock::connect(url)?.transaction_lock(transaction, name),
        None => crosslock::transaction_lock(transaction, name),
    };
    match command[2].as_f64() {
        Some(seconds) => lock.timeout(Duration::from_secs_f64(seconds)).await,
        None => lock.await,
    }
}

fn class(error: &Error) -> &'static str {
    match error {
        Error::Timeout { .. } => "LockTimeout",
        Error::Config { .. } => "ConfigError",
        Error::Store { retryable: true, .. } => "retryable StoreError",
        Error::Store { .. } => "StoreError",
        _ => "LockError",
    }
}

async fn serve(mut transaction: Transaction<'_, Postgres>) -> sqlx::Result<()> {
    while let Some(command) = next_command() {
        match command[0].as_str().unwrap() {
            "commit" => return transaction.commit().await,
            "rollback" => break,
            "sql" => reply(sql(&mut transaction, &command).await),
            _ => match lock(&mut transaction, &command).await {
                Ok(()) => reply(Ok(None)),
                Err(error) => println!("{}", json!({"error": class(&error), "message": error.to_string()})),
            },
        }
    }
    transaction.rollback().await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> sqlx::Result<()> {
    let options: sqlx::postgres::PgConnectOptions = std::env::args().nth(1).unwrap().parse()?;
    // PgBouncer rejects this setting.
    let mut connection = PgConnection::connect_with(&options.extra_float_digits(None)).await?;
    while let Some(command) = next_command() {
        assert_eq!(command[0], "begin");
        let transaction = connection.begin().await?;
        reply(Ok(None));
        reply(serve(transaction).await.map(|()| None));
    }
    Ok(())
}
