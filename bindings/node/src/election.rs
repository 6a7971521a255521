//! Elections. Each stays in its thread's table until it is over, and `election.ts` calls its `lead`.

use std::rc::Rc;

use crosslock::Election;
use crosslock::internal::{Guard, Terms, withdrawn};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use napi_derive::napi;

use crate::client::Store;
use crate::guard::Grant;
use crate::lock::{Options, lock_options};
use crate::operation::Operation;
use crate::outcome::Outcome;
use crate::thread::{self, Id};

pub type Candidacy = (Election, Option<Terms>);

fn find(id: Id) -> Option<Rc<Candidacy>> {
    thread::with(|state| state.elections.get(&id).cloned())
}

/// An election that is over has nothing left to wait for.
fn wait<F: Future<Output = ()> + 'static>(id: Id, begin: impl FnOnce(&Election) -> F) -> Operation {
    Operation::start(OptionFuture::from(find(id).map(|candidacy| begin(&candidacy.0))).map(|_| Ok(())))
}

#[napi(catch_unwind)]
pub fn elect(store: Store, name: String, options: Option<Options>, has_lead: bool) -> Outcome<i64> {
    let candidacy = lock_options(options).and_then(|options| options.stand(store.0?.elect(name), has_lead));
    Outcome(candidacy.map(|candidacy| {
        let id = thread::next_id();
        thread::with(|state| state.elections.insert(id, Rc::new(candidacy)));
        id
    }))
}

#[napi(catch_unwind)]
pub fn is_leader(id: i64) -> bool {
    find(id).is_some_and(|candidacy| candidacy.0.is_leader())
}

#[napi(catch_unwind)]
pub fn resign(id: i64) -> Operation {
    wait(id, Election::resign)
}

#[napi(catch_unwind)]
pub fn close_election(id: i64) -> Operation {
    wait(id, Election::close)
}

/// Resolves when the election is over, and forgets it.
#[napi(catch_unwind)]
pub fn outlast_election(id: i64) -> Operation {
    wait(id, |election| {
        withdrawn(election).map(move |()| drop(thread::with(|state| state.elections.remove(&id))))
    })
}

/// Gives a grant, or null once the election is closed.
#[napi(catch_unwind)]
pub fn next_term(id: i64) -> Operation {
    let next = find(id).and_then(|candidacy| candidacy.1.as_ref().map(Terms::next));
    Operation::start(async move { Some(Grant(Guard::Term(next?.await?))) }.map(Ok))
}

#[napi(catch_unwind)]
pub fn end_term(id: i64, has_failed: bool) {
    find(id).iter().flat_map(|candidacy| &candidacy.1).for_each(|terms| terms.end(has_failed));
}
