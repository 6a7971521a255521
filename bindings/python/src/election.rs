//! An election. `_election.py` calls its `lead`.

use crosslock::internal::{Guard, Terms, client_id};
use pyo3::prelude::*;

use crate::arguments::lock_name;
use crate::client::{Client, fields};
use crate::errors::to_python;
use crate::hold::Hold;
use crate::operation::Operation;
use crate::request::lock_options;

/// Dropping it closes it.
#[pyclass(frozen, module = "crosslock._native")]
struct Election {
    election: crosslock::Election,
    terms: Option<Terms>,
    client_id: usize,
}

#[pymethods]
impl Election {
    #[new]
    fn new(
        client: &Client,
        name: &Bound<'_, PyAny>,
        options: &Bound<'_, PyAny>,
        has_lead: bool,
    ) -> PyResult<Election> {
        let (name, options, client) = (lock_name(name)?, lock_options(options)?, client.resolve()?);
        let (election, terms) = options.stand(client.elect(name), has_lead).map_err(to_python)?;
        Ok(Election { election, terms, client_id: client_id(&client) })
    }

    #[getter]
    fn is_leader(&self) -> bool {
        self.election.is_leader()
    }

    fn leader(&self) -> Operation {
        let leader = self.election.leader();
        Operation::new(async { Ok(leader.await?.map(fields)) })
    }

    fn resign(&self) -> Operation {
        Operation::infallible(self.election.resign())
    }

    fn close(&self) -> Operation {
        Operation::infallible(self.election.close())
    }

    /// Gives a hold, or `None` once the election is closed.
    fn next_term(&self) -> Operation {
        let (next, client_id) = (self.terms.as_ref().map(Terms::next), self.client_id);
        let hold = async move { Some(Hold::new(Guard::Term(next?.await?), client_id)) };
        Operation::new(async { Ok(hold.await) })
    }

    fn end_term(&self, has_failed: bool) {
        self.terms.iter().for_each(|terms| terms.end(has_failed));
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Election>()
}
