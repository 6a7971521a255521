//! The requests of an uncontended cycle, straight through each driver: no queue, renewal, retry or deadline.
//!
//! They mirror `core/src/stores`, and must change when the requests there do.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::num::NonZero;
use std::sync::Arc;

use azure_core::http::headers::ETAG;
use azure_core::http::{Etag, RequestContent};
use azure_storage_blob::BlobContainerClient;
use azure_storage_blob::models::{
    BlobClientAcquireLeaseOptions, BlobClientDownloadOptions, BlobClientUploadOptions, HttpRange,
};
use scylla::client::session_builder::SessionBuilder;
use scylla::response::query_result::QueryResult;
use scylla::statement::{Consistency, SerialConsistency};
use scylla::value::{CqlTimestamp, CqlValue, Row as CqlRow};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, Row};
use url::Url;
use zookeeper_client as zk;

use crate::{Result, measure};

pub const TOKEN: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";
/// Of the usual size, and with its token in the usual place.
pub const STAMP: &str = concat!(
    r#"{"crosslock":1,"token":"0f8fad5b-d9cb-469f-a165-70867728950e","name":"bench-0a1b2c3d-0","#,
    r#""host":"benchmark","pid":12345,"since_ms":1800000000000,"ttl_ms":30000}"#
);
pub const TTL_SECONDS: i32 = 30;

/// A refused request is quicker than a granted one, so none may go unnoticed.
pub fn require(is_granted: bool) -> Result {
    if is_granted { Ok(()) } else { Err("the store refused a request".into()) }
}

pub async fn file(url: &str, names: Vec<String>) -> Result {
    let folder = Url::parse(url)?.to_file_path().map_err(|()| "not a file URL")?;
    measure(names.iter().map(|name| folder.join(name)).collect(), async |path| {
        let mut file = File::create_new(&path)?;
        file.try_lock()?;
        file.write_all(STAMP.as_bytes())?;
        Ok(fs::remove_file(path)?)
    })
    .await
}

pub async fn postgres(url: &str, names: Vec<String>) -> Result {
    let mut callers = Vec::new();
    for name in names {
        let key = RandomState::new().hash_one(name) as i32;
        let statements = ["pg_try_advisory_lock", "pg_advisory_unlock"]
            .map(|function| Arc::<str>::from(format!("SELECT ARRAY[{function}({key})]::bool[]")));
        callers.push((PgConnection::connect(url).await?, statements));
    }
    measure(callers, async |(connection, statements)| {
        for statement in statements {
            let rows = connection.fetch_all(AssertSqlSafe(statement.clone())).await?;
            require(rows[0].try_get_unchecked::<&str, _>(0)? == "{t}")?;
        }
        Ok(())
    })
    .await
}

pub async fn mysql(url: &str, names: Vec<String>) -> Result {
    let url = url.replace("sslmode=disable", "ssl-mode=disabled");
    let mut callers = Vec::new();
    for name in names {
        let lock = format!("IF(IS_USED_LOCK('{name}') <=> CONNECTION_ID(), 0, GET_LOCK('{name}', 0))");
        let statements = [lock, format!("RELEASE_LOCK('{name}') <=> 1")].map(|call| {
            Arc::<str>::from(format!("SELECT CONCAT('',{call}) a, CONNECTION_ID() b, @@read_only c"))
        });
        callers.push((MySqlConnection::connect(&url).await?, statements));
    }
    measure(callers, async |(connection, statements)| {
        for statement in statements {
            let rows = connection.fetch_all(AssertSqlSafe(statement.clone())).await?;
            require(rows[0].try_get_unchecked::<&str, _>(0)? == "1")?;
        }
        Ok(())
    })
    .await
}

pub async fn redis(url: &str, names: Vec<String>) -> Result {
    const RELEASE: &str = "\
        if redis.call('GET',KEYS[1]):sub(25,60)~=ARGV[2] then return 0 end \
        redis.call('DEL',KEYS[1]) redis.pcall('PUBLISH',ARGV[1],'') return 1";
    let connection = redis::Client::open(url)?.get_multiplexed_async_connection().await?;
    let commands = |name: &String| {
        let (mut acquire, mut release) = (redis::cmd("SET"), redis::cmd("EVAL"));
        acquire.arg((name, STAMP, "NX", "PX", 1000 * TTL_SECONDS));
        release.arg((RELEASE, 1, name, format!("crosslock:0:{name}"), TOKEN));
        (connection.clone(), [acquire, release])
    };
    measure(names.iter().map(commands).collect(), async |(connection, commands)| {
        for command in commands {
            require(command.query_async(connection).await?)?;
        }
        Ok(())
    })
    .await
}

pub async fn zookeeper(url: &str, names: Vec<String>) -> Result {
    let url = Url::parse(url)?;
    let (client, base) = (zk::Client::connect(url.authority()).await?, url.path());
    let persistent = zk::CreateMode::Persistent.with_acls(zk::Acls::anyone_all());
    let paths = |name: &String| {
        let record = format!("{base}/{name}-record");
        (format!("{base}/{name}"), format!("{record}/{TOKEN}"), record)
    };
    // jfix's fields around the stamp make it about twice as long.
    let body = STAMP.repeat(2);
    measure(names.iter().map(paths).collect(), async |(node, witness, record)| {
        let mut writer = client.new_multi_writer();
        writer.add_check_version(base, -1)?;
        for path in [&*node, record, witness] {
            writer.add_create(path, &[], &persistent)?;
        }
        writer.add_set_data(node, body.as_bytes(), None)?;
        writer.commit().await?;

        let mut writer = client.new_multi_writer();
        writer.add_delete(witness, None)?;
        writer.add_delete(record, None)?;
        writer.add_delete(node, Some(1))?;
        writer.commit().await?;
        Ok(())
    })
    .await
}

/// crosslock must have created the table.
pub async fn cassandra(url: &str, names: Vec<String>) -> Result {
    let url = Url::parse(url)?;
    let session =
        SessionBuilder::new().known_node(url.authority()).fetch_schema_metadata(false).build().await?;
    let table = format!("{}.locks", url.path().trim_start_matches('/'));
    let prepare = async |statement: String| -> Result<_> {
        let mut prepared = session.prepare(statement).await?;
        prepared.set_consistency(Consistency::Quorum);
        prepared.set_serial_consistency(Some(SerialConsistency::Serial));
        Ok(prepared)
    };
    let columns = "(id, expiry_ms, timestamp, metadata) VALUES (?, ?, ?, ?)";
    let insert = prepare(format!("INSERT INTO {table} {columns} IF NOT EXISTS USING TTL ?")).await?;
    let delete = prepare(format!("DELETE FROM {table} WHERE id = ? IF metadata = ?")).await?;
    let require_applied = |result: QueryResult| {
        require(result.into_rows_result()?.first_row::<CqlRow>()?.columns[0] == Some(CqlValue::Boolean(true)))
    };
    measure(names, async |name| {
        let row = (&*name, 1000 * i64::from(TTL_SECONDS), CqlTimestamp(0), STAMP, TTL_SECONDS);
        require_applied(session.execute_unpaged(&insert, row).await?)?;
        require_applied(session.execute_unpaged(&delete, (&*name, STAMP)).await?)
    })
    .await
}

/// `url` is that of the container, with a SAS. crosslock must have created the container.
pub async fn azure(url: &str, names: Vec<String>) -> Result {
    let container = BlobContainerClient::new(Url::parse(url)?, None, None)?;
    let blobs: Vec<_> = names.iter().map(|name| container.blob_client(name)).collect();
    for blob in &blobs {
        blob.upload(RequestContent::from(STAMP.into()), None).await?;
    }
    let parallel = NonZero::new(1);
    measure(blobs, async |blob| {
        let range = Some(HttpRange::new(0, 256 * 1024));
        let found =
            blob.download(Some(BlobClientDownloadOptions { range, parallel, ..Default::default() })).await?;
        let if_match = found.headers.get_optional_str(&ETAG).map(Etag::from);
        found.body.collect().await?;
        let proposed_lease_id = Some(TOKEN.into());
        let lease = BlobClientAcquireLeaseOptions { proposed_lease_id, if_match, ..Default::default() };
        blob.acquire_lease(TTL_SECONDS, Some(lease)).await?;
        // One write ends the acquisition, and one begins the release.
        for _ in 0..2 {
            let leased =
                BlobClientUploadOptions { lease_id: Some(TOKEN.into()), parallel, ..Default::default() };
            blob.upload(RequestContent::from(STAMP.into()), Some(leased)).await?;
        }
        blob.release_lease(TOKEN.into(), None).await?;
        Ok(())
    })
    .await
}
