//! Lends this crate's dependencies to the Rust blocks of the documentation, which tests/test_docs.py
//! gathers in a file and runs as doctests.

#[cfg(doctest)]
#[doc = include_str!(env!("CROSSLOCK_DOCS_BLOCKS"))]
mod blocks {}
