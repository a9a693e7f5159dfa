//! What `/readyz` answers.

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Readiness(Mutex<State>);

#[derive(Default)]
struct State {
    is_connected: bool,
    conflict: Option<String>,
}

impl Readiness {
    /// Notes that the API server has answered.
    pub fn connected(&self) {
        self.0.lock().is_connected = true;
    }

    /// Notes which other operator keeps this one from leading. Returns whether that has changed.
    pub fn set_conflict(&self, conflict: Option<String>) -> bool {
        std::mem::replace(&mut self.0.lock().conflict, conflict.clone()) != conflict
    }

    /// Why this replica is not ready, if it is not.
    pub fn get(&self) -> Result<(), String> {
        let state = self.0.lock();
        match &state.conflict {
            _ if !state.is_connected => Err("the API server has not answered yet".into()),
            Some(conflict) => Err(conflict.clone()),
            None => Ok(()),
        }
    }
}
