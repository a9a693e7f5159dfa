//! Caps on what a registry or an image can make this process do.

use std::time::Duration;

use crate::{Error, ErrorKind};

const MIB: u64 = 1 << 20;

/// Caps on sizes, counts and time. An error names the one that was passed, such as `file-bytes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// All layers of an image as downloaded, base image included.
    pub compressed_bytes: u64,
    /// All layers once decompressed, base image included. Streamed, so it costs time alone.
    pub unpacked_bytes: u64,
    /// The payload's files together. These are held in memory.
    pub payload_bytes: u64,
    /// One file of the payload.
    pub file_bytes: u64,
    /// The number of files in the payload.
    pub files: u64,
    /// An OCI manifest, an index, or one page of a listing.
    pub manifest_bytes: u64,
    /// A token server's reply.
    pub token_bytes: u64,
    /// One signature.
    pub signature_bytes: u64,
    /// The number of signatures that are tried for one image.
    pub signatures: u64,
    /// An update graph, or all tags of a repository.
    pub graph_bytes: u64,
    /// How long a server may stay silent.
    pub stall_timeout: Duration,
    /// How long the transfer of one layer may take.
    pub layer_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            compressed_bytes: 2048 * MIB,
            unpacked_bytes: 4096 * MIB,
            payload_bytes: 64 * MIB,
            file_bytes: 16 * MIB,
            files: 20_000,
            manifest_bytes: 4 * MIB,
            token_bytes: MIB,
            signature_bytes: MIB,
            signatures: 100,
            graph_bytes: 16 * MIB,
            stall_timeout: Duration::from_secs(30),
            layer_timeout: Duration::from_secs(3600),
        }
    }
}

/// One limit, with the name that users know it by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cap {
    name: &'static str,
    pub max: u64,
}

impl Cap {
    pub fn check(self, amount: u64, what: impl std::fmt::Display) -> Result<(), Error> {
        if amount > self.max {
            Err(self.exceeded_by(what))
        } else {
            Ok(())
        }
    }

    pub fn exceeded_by(self, what: impl std::fmt::Display) -> Error {
        let Self { name, max } = self;
        ErrorKind::Limit.because(format!(
            "{what} is over the limit {name}={max}; make it smaller or raise the limit"
        ))
    }
}

macro_rules! caps {
    ($($method:ident: $field:ident as $name:literal,)*) => {
        impl Limits {
            $(pub(crate) fn $method(&self) -> Cap {
                Cap { name: $name, max: self.$field }
            })*

            /// The names that [`Limits::set`] takes and that errors use.
            pub const NAMES: &[&str] = &[$($name),*];

            /// Sets a size or count by its name. Returns false if there is no such limit.
            pub fn set(&mut self, name: &str, value: u64) -> bool {
                match name {
                    $($name => self.$field = value,)*
                    _ => return false,
                }
                true
            }
        }
    };
}

caps! {
    compressed: compressed_bytes as "compressed-bytes",
    unpacked: unpacked_bytes as "unpacked-bytes",
    payload: payload_bytes as "payload-bytes",
    file: file_bytes as "file-bytes",
    file_count: files as "files",
    manifest: manifest_bytes as "manifest-bytes",
    token: token_bytes as "token-bytes",
    signature: signature_bytes as "signature-bytes",
    signature_count: signatures as "signatures",
    graph: graph_bytes as "graph-bytes",
}
