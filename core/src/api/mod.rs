//! What a Rust program calls: clients, locks, guards and inspection. The bindings call it too.

mod client;
mod default_client;
mod held;
mod inspect;
mod lock;

pub use client::{Client, connect, connect_moving, connect_with_previous};
pub use default_client::{
    Variables, chosen_client, configure, configure_with_previous, default_client, default_client_given, lock,
    swap_configured,
};
pub use held::Held;
pub use inspect::{
    ForceRelease, check_store, force_release, force_release_key, force_release_shown, holder, holder_of_key,
    holders, holders_of,
};
pub use lock::Lock;
pub(crate) use lock::{HoldOptions, Lockable, take};
