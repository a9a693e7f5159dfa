//! What bounds the memory and the time that all candidates together may take.

use std::sync::Arc;

use crate::{SandboxLimits, budget::Budget, sandbox::Sandbox};

/// The sandbox and the memory budget, which all releases of one process share.
pub struct Capacity {
    pub(crate) limits: SandboxLimits,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) budget: Budget,
}

impl Capacity {
    /// With sandbox processes. This executable's `main` must call [`crate::run_sandbox`] when its first
    /// argument is [`crate::SANDBOX_ARGUMENT`].
    pub fn with_processes(limits: SandboxLimits) -> Self {
        Self::new(limits, true)
    }

    fn new(limits: SandboxLimits, has_processes: bool) -> Self {
        Self {
            limits,
            sandbox: Arc::new(Sandbox::new(limits, has_processes)),
            budget: Budget::new(limits.rendered_bytes),
        }
    }
}

/// With threads in place of the processes, for tests and simulation.
impl Default for Capacity {
    fn default() -> Self {
        Self::new(SandboxLimits::default(), false)
    }
}
