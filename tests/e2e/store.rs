//! The release store, and what survives a restart.

mod compatibility;
mod offline;
mod placement;
mod recovery;
mod restarts;
