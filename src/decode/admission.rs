//! Which well-formed readings a sender may write.

use crate::access::Scope;
use crate::reading::{Draft, Fault};

#[derive(Default)]
pub struct Admission {
    scope: Scope,
    /// Earlier readings are past retention.
    oldest_ms: Option<i64>,
    needs_time: bool,
    /// The last sensor that was found in scope.
    allowed: Vec<u8>,
}

impl Admission {
    pub fn new(scope: Scope, oldest_ms: Option<i64>) -> Self {
        Self { scope, oldest_ms, ..Self::default() }
    }

    /// For a message that others could send again. Each copy of an untimed reading would count.
    pub fn only_timed(self) -> Self {
        Self { needs_time: true, ..self }
    }

    pub(super) fn is_open(&self) -> bool {
        self.scope.is_everything() && self.oldest_ms.is_none() && !self.needs_time
    }

    /// Before any rule gives it another.
    pub(super) fn locate(&self, draft: &mut Draft) {
        if let Some(own) = self.scope.location.as_ref().filter(|_| draft.location().is_none()) {
            draft.set_location(own);
        }
    }

    pub(super) fn check(&mut self, draft: &Draft) -> Result<(), Fault> {
        if !draft.sensor.is_empty() && draft.sensor != self.allowed {
            if !self.scope.has_sensor(&draft.sensor) {
                return Err(Fault::OutOfScope("as this sensor"));
            }
            self.allowed.clone_from(&draft.sensor);
        }
        if !self.scope.has_location(draft.location()) {
            return Err(Fault::OutOfScope("to this location"));
        }
        match (draft.time_ms, self.oldest_ms) {
            (Some(time_ms), Some(oldest_ms)) if time_ms < oldest_ms => {
                Err(Fault::Expired { time_ms, oldest_ms })
            }
            _ if self.needs_time && !draft.has_time() => Err(Fault::Time(
                "a reading in a signed datagram needs a time, so that a copy of it changes nothing".into(),
            )),
            _ => Ok(()),
        }
    }
}
