//! Why one reading is refused.

use std::borrow::Cow;

use super::time::{WrongClock, timestamp};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Syntax(Cow<'static, str>),
    #[error("the {0} is not valid UTF-8")]
    NotUtf8(&'static str),
    #[error("the {0} contains a NUL character")]
    Nul(&'static str),
    #[error("no sensor is named")]
    NoSensor,
    #[error("a field has no name")]
    NoFieldName,
    #[error("the reading has no value (null, NaN and infinity count as none)")]
    NoValue,
    #[error("the message was ignored: its payload is empty")]
    EmptyPayload,
    #[error("{0}")]
    Value(String),
    #[error("{0}")]
    Time(String),
    #[error(transparent)]
    Clock(WrongClock),
    #[error(
        "time {} is past retention: nothing before {} is kept (store.retention)",
        timestamp(*time_ms),
        timestamp(*oldest_ms)
    )]
    Expired { time_ms: i64, oldest_ms: i64 },
    #[error(
        "the time differs only below the millisecond from an earlier one in this request, and weir stores one \
         value per field and millisecond: {rejected_count} of {value_count} values rejected, the first of field \
         \"{field:.120}\" at {}",
        timestamp(*time_ms)
    )]
    TimeCollision { field: Box<str>, time_ms: i64, rejected_count: u16, value_count: u16 },
    #[error("the token may not write {0}")]
    OutOfScope(&'static str),
    #[error("the message has no {what} at {paths}")]
    NotFound { what: &'static str, paths: String },
    #[error("the {what} is {bytes} bytes long; the limit is {limit}")]
    TooLong { what: &'static str, bytes: usize, limit: usize },
    #[error("the reading has more than the limit of {limit} {what}")]
    TooMany { what: &'static str, limit: usize },
}

impl Fault {
    /// Every value of [`Fault::kind`].
    pub const KINDS: [&'static str; 6] = ["syntax", "name", "value", "time", "limit", "scope"];

    pub fn syntax(message: impl Into<Cow<'static, str>>) -> Self {
        Self::Syntax(message.into())
    }

    /// One of a fixed few labels, for metrics.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Syntax(_) | Self::NotUtf8(_) | Self::NotFound { .. } => "syntax",
            Self::Nul(_) | Self::NoSensor | Self::NoFieldName => "name",
            Self::NoValue | Self::EmptyPayload | Self::Value(_) => "value",
            Self::Time(_) | Self::Clock(_) | Self::Expired { .. } | Self::TimeCollision { .. } => "time",
            Self::OutOfScope(_) => "scope",
            Self::TooLong { .. } | Self::TooMany { .. } => "limit",
        }
    }

    #[inline(always)]
    pub fn check_length(what: &'static str, bytes: usize, limit: usize) -> Result<(), Self> {
        if bytes > limit {
            return Err(Self::TooLong { what, bytes, limit });
        }
        Ok(())
    }
}
