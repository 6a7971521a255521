//! Renewals that fall due together go out as one request, where the store can do that.
//!
//! A batch is one attempt. Every hold that it does not confirm is then renewed alone, with retries.

use std::sync::Arc;

use super::{Engine, Hold};
use crate::base::{locked, within};
use crate::store::Renewals;

/// Keeps a request short enough not to hold up the server's other clients.
const LARGEST_BATCH: usize = 256;

impl Engine {
    pub(super) fn renew_soon(self: &Arc<Self>, hold: Arc<Hold>) {
        let mut due = locked(&self.due_renewals);
        due.push(hold);
        if due.len() == 1 {
            drop(due);
            self.process.runtime.spawn(self.clone().renew_due());
        }
    }

    async fn renew_due(self: Arc<Self>) {
        let due = std::mem::take(&mut *locked(&self.due_renewals));
        for holds in due.chunks(LARGEST_BATCH) {
            match self.store.clone().renewals().filter(|_| holds.len() > 1) {
                Some(batch) => drop(tokio::spawn(renew_together(batch, holds.to_vec()))),
                None => holds.iter().cloned().for_each(renew_alone),
            }
        }
    }
}

fn renew_alone(hold: Arc<Hold>) {
    tokio::spawn(hold.renew_with_retries());
}

async fn renew_together(mut batch: Box<dyn Renewals>, holds: Vec<Arc<Hold>>) {
    let (joined, others): (Vec<_>, Vec<_>) = holds.into_iter().partition(|hold| hold.join(&mut *batch));
    others.into_iter().for_each(renew_alone);
    let Some(limit) = joined.iter().map(|hold| hold.renewal_limit()).min() else { return };
    let answer = within(limit, batch.send()).await.and_then(Result::ok);
    for (index, hold) in joined.into_iter().enumerate() {
        match &answer {
            Some((sent, are_renewed)) if are_renewed.get(index) == Some(&true) => {
                hold.renewed_in_batch(*sent)
            }
            _ => renew_alone(hold),
        }
    }
}
