//! The `crosslock` command.
