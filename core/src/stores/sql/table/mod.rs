//! `?layout=` on a SQL URL: a lock is a row that expires by the server's clock, and needs no connection of its own.
//!
//! A claim puts its requests into [`batches`], each of which goes out as one statement on one of two
//! [`connections`]. What differs between crosslock's table and those of other libraries is in [`format`].

mod batches;
pub(super) mod check;
mod claim;
mod connections;
mod fence;
mod format;
mod holders;
mod line;
mod link;
mod notices;
mod options;
mod prepared;
mod records;
mod schema;
mod statements;
mod watch;

use std::sync::atomic::{AtomicBool, Ordering};

use self::batches::{Action, Batches};
use self::claim::RowClaim;
use self::connections::Connections;
pub(super) use self::format::Layout;
use self::line::RowLine;
use self::notices::Notices;
pub(super) use self::options::Options;
use self::records::RowRecords;
use self::watch::Watch;
use super::Server;
use super::dialect::Product;
use super::marks::{self, HasMarkTable, MarkTable};
use crate::stores::cas::{Groups, ReaderClaim};
use crate::stores::common::prelude::*;
use crate::stores::common::round_up;

pub(super) struct Rows {
    layout: Layout,
    connections: Arc<Connections>,
    batches: Arc<Batches>,
    watch: Arc<Watch>,
    groups: Arc<Groups<RowRecords>>,
    marks: Arc<MarkTable>,
    /// Only where the server announces releases, and the URL leaves a connection for hearing them.
    notices: Option<Arc<Notices>>,
    /// The last first attempt found its lock taken, as most do while a caller polls or looks for a slot.
    expects_rivals: AtomicBool,
    /// The server has refused the table of the lines.
    has_no_lines: AtomicBool,
    /// Lines use one connection at a time, so that renewals have the other if their table is locked.
    line_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Rows {
    pub fn new(server: Server, options: Arc<Options>, max_connections: usize, marks: Arc<MarkTable>) -> Rows {
        let layout = options.layout;
        let announces = layout == Layout::Own && server.dialect.product() == Product::Postgres;
        let notices =
            (announces && max_connections > connections::MOST).then(|| Notices::new(server.clone()));
        let connections = Connections::new(server, options);
        let batches = Batches::new(connections.clone());
        let watch = Watch::new(batches.clone());
        let records =
            RowRecords { connections: connections.clone(), batches: batches.clone(), watch: watch.clone() };
        let groups = Groups::new(records);
        Rows {
            layout,
            connections,
            batches,
            watch,
            groups,
            marks,
            notices,
            expects_rivals: false.into(),
            has_no_lines: false.into(),
            line_turn: Arc::default(),
        }
    }
}

#[async_trait]
impl Store for Rows {
    fn timing(&self) -> Timing {
        // `Claim::wait` keeps its own, shorter, gaps.
        let gap = super::HEARTBEAT.min(self.connections.server.silence_limit());
        Timing {
            has_leases: true,
            has_shares: self.layout == Layout::Own,
            poll: (gap, gap),
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        match self.layout {
            Layout::Laravel => {
                "Locks exclude Cache::lock under the same prefix, while the PHP hosts' clocks are within 2 s of \
                 the server's. They survive a lost connection, a restart, and a failover to a synchronous standby."
            }
            _ => {
                "Locks exclude every client of this table, unless the server's clock steps forward. They survive \
                 a lost connection, a restart, and a failover to a synchronous standby."
            }
        }
    }

    async fn exact_keys(&self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        let keys: Vec<_> = names.iter().map(|name| self.layout.key_of(name)).collect();
        let mut exact = Vec::with_capacity(keys.len());
        for keys in keys.chunks(batches::LARGEST) {
            exact.extend(self.connections.run(async |link| link.exact_keys(keys).await).await?);
        }
        Ok(exact)
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, Duration::from_millis(1))
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        match request.is_shared {
            true => Box::new(ReaderClaim::new(&self.groups, request)),
            false => Box::new(RowClaim::new(self, request)),
        }
    }

    fn line(self: Arc<Self>, name: &Arc<str>) -> Option<Box<dyn Line>> {
        Some(Box::new(RowLine::new(Some(self).filter(|store| store.has_queue())?, name)?))
    }

    fn has_queue(&self) -> bool {
        !self.has_no_lines.load(Ordering::Relaxed)
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        let answer = self.batches.send(Action::Draw { above }, Arc::default()).answer().await?;
        Ok(answer.fence)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.connections.run(async |link| link.findings().await).await
    }

    async fn close(&self) {
        self.notices.iter().for_each(|notices| notices.close());
        self.connections.close().await;
    }
}

#[async_trait]
impl HasMarkTable for Rows {
    async fn on_marks(&self, action: marks::Action) -> Result<bool> {
        let run = async |link: &mut link::Link| {
            let outcome = self.marks.run(&mut *link.session, Some(&link.table.marks), &action).await;
            link.is_broken |= outcome.as_ref().is_err_and(|failure| failure.is_fatal);
            Ok(outcome?)
        };
        self.connections.run(run).await
    }
}
