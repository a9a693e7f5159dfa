//! The release store, and what survives a restart.

mod compatibility;
mod recovery;
mod restarts;
