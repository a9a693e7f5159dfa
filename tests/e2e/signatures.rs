//! Signatures of every kind, made by the real tools.

pub mod cosign;
mod hashes;
mod keyless;
pub mod openpgp;
