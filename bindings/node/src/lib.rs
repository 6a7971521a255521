//! The private addon of the Node package.
