//! Tests of the structure that docs/architecture.md describes.

mod dependencies;
mod imports;
