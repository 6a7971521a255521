//! `cassandra://` and `scylla://`: a lock is a row with a TTL, written only by lightweight transactions.
//!
//! A row's *mark* is the text that says whose lock it is. Every change to a row is conditional on its mark.

mod check;
mod claim;
mod connect;
mod connection;
mod error;
mod fence;
mod format;
mod marks;
mod options;
mod rows;
mod schema;

use tokio::sync::OnceCell;

use self::claim::RowClaim;
use self::connect::CassandraConnector;
use self::connection::Connection;
use self::error::{Failure, Kind};
use self::format::Statements;
use self::options::Options;
use self::rows::{Row, Values, is_applied, text};
use self::schema::Table;
use crate::base::jittered;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

const FIRST_BACK_OFF: Duration = Duration::from_millis(20);
/// Beyond this many timeouts in a row, the cause is more likely a failing replica than rivals.
const MOST_TIMEOUTS: u32 = 4;
/// The wait for a new table is part of one attempt, so that the first lock works with a timeout of zero too.
const SCHEMA_POLL: Duration = Duration::from_millis(200);

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    let default_ttl = settings.ttl;
    Ok(Box::new(move || {
        Arc::new(Cassandra {
            statements: options.layout.statements(&options.qualified(&options.table)),
            connection: Reconnecting::new(CassandraConnector::new(options.clone())),
            options: options.clone(),
            default_ttl,
            can_renew: OnceCell::new(),
        })
    }))
}

struct Cassandra {
    options: Arc<Options>,
    statements: Statements,
    connection: Reconnecting<CassandraConnector>,
    default_ttl: Duration,
    /// Set once the server has been seen to take the statement that renews a lock.
    can_renew: OnceCell<()>,
}

impl Cassandra {
    /// A connection on which the lock table is known to be there.
    async fn connection(&self) -> Result<Arc<Connection>> {
        let connection = self.connection.get().await?;
        let options = &*self.options;
        let table = Table { options, name: &options.table, columns: options.layout.columns() };
        connection.lock_table_checked.get_or_try_init(|| table.ensure(&connection)).await?;
        Ok(connection)
    }

    /// A quorum read, which sees every conditional write that has been acknowledged.
    async fn read(&self, name: &str) -> Result<Option<Row>> {
        let mut back_off = self.back_off();
        loop {
            let connection = self.connection().await?;
            match connection.query(self.statements.read.clone(), vec![("name", text(name))]).await {
                Err(failure) if failure.kind == Kind::TooEarly => back_off.after(failure).await?,
                rows => return Ok(rows?.pop()),
            }
        }
    }

    /// Whether a conditional write applied. It is repeated while rivals make it time out, and counted in `sends`.
    async fn write(&self, statement: &Arc<str>, values: Values, sends: &mut u32) -> Result<bool> {
        let mut back_off = self.back_off();
        loop {
            let connection = self.connection().await?;
            *sends += 1;
            match connection.query(statement.clone(), values.clone()).await {
                Ok(rows) => return is_applied(&rows),
                Err(failure) => back_off.after(failure).await?,
            }
        }
    }

    fn back_off(&self) -> BackOff {
        // It ends well before the caller's patience does, so that the caller hears the server's own error.
        BackOff { timeouts: 0, table_is_due: Moment::now() + self.options.connect_timeout / 2 }
    }
}

struct BackOff {
    timeouts: u32,
    table_is_due: Moment,
}

impl BackOff {
    /// Waits before a request is repeated, or fails if neither rivals nor a new table stopped it.
    async fn after(&mut self, failure: Failure) -> Result<()> {
        let pause = match failure.kind {
            Kind::TooEarly if !self.table_is_due.has_passed() => SCHEMA_POLL,
            Kind::TimedOut if self.timeouts < MOST_TIMEOUTS => {
                jittered(FIRST_BACK_OFF * (1 << self.timeouts))
            }
            _ => return Err(failure.error),
        };
        self.timeouts += u32::from(failure.kind == Kind::TimedOut);
        sleep_until(Moment::now() + pause).await;
        Ok(())
    }
}

#[async_trait]
impl Store for Cassandra {
    fn timing(&self) -> Timing {
        Timing {
            poll: (Duration::from_millis(20), Duration::from_millis(150)),
            hand_over: Duration::from_millis(200),
            slow_reply: Duration::from_secs(1),
            has_leases: true,
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        "A quorum of replicas agrees on every lock, so locks and tokens survive the loss of a minority. \
         Locks expire by the nodes' clocks, which must agree."
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        options::whole_seconds(ttl)
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(RowClaim::new(self, request))
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        self.next_fence(above).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn close(&self) {
        self.connection.close();
        self.connection.connector().close();
    }
}

#[async_trait]
impl Inspect for Cassandra {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.read(name).await?.map(|row| self.options.layout.holder(&row)))
    }

    async fn holders(&self, _prefix: &str) -> Result<Vec<Holder>> {
        let rows = self.connection().await?.query(self.statements.read_all.clone(), vec![]).await?;
        Ok(rows.iter().map(|row| self.options.layout.holder(row)).collect())
    }

    async fn force_release(&self, name: &str, holder: &Holder, _whole_connection: bool) -> Result<bool> {
        let layout = self.options.layout;
        let Some(row) = self.read(name).await?.filter(|row| layout.holder(row).id == holder.id) else {
            return Ok(false);
        };
        let mut values = vec![("name", text(name))];
        values.extend(layout.mark(&row).map(|mark| ("mark", text(mark))));
        values.extend(row.get("timestamp").map(|since| ("since", since.clone())));
        let mut sends = 0;
        Ok(self.write(&self.statements.delete_as_seen, values, &mut sends).await? || sends > 1)
    }
}
