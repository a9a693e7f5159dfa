//! Which release may write an object that two releases name.

use std::sync::Arc;

use relsync_api::TakeOver;
use relsync_payload::ObjectId;

use crate::{ApplyPolicy, id_parts};

/// The release that an object's label names.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// The object has no release label.
    Unlabelled,
    /// The release that is deciding.
    This,
    /// A release that has no ClusterRelease for this cluster any more.
    Gone,
    /// Another release on the same cluster.
    Other {
        /// Its name.
        name: Arc<str>,
        /// The rules of its `spec.takeOver` that name the deciding release.
        takes: Vec<TakeOver>,
    },
}

/// Whether a release may write an object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ownership {
    /// The object is the release's own, or the release may adopt it.
    Writable,
    /// Another release has the object by agreement.
    Ceded,
    /// Another release has the object, and neither names it in `spec.takeOver`.
    Conflict(Arc<str>),
}

impl Owner {
    pub(crate) fn ownership(&self, id: &ObjectId, policy: &ApplyPolicy) -> Ownership {
        let Self::Other { name, takes } = self else {
            return Ownership::Writable;
        };
        let parts = id_parts(id);
        if policy.take_over.iter().any(|rule| rule.covers(name, parts)) {
            Ownership::Writable
        } else if id.is("", "Namespace") || takes.iter().any(|rule| rule.covers(&rule.from, parts))
        {
            Ownership::Ceded
        } else {
            Ownership::Conflict(name.clone())
        }
    }
}
