//! Conditions such as `max>5`, which keep only some rows.

use std::cmp::Ordering;

use super::QueryError;
use super::params::Params;

#[derive(Clone, Debug)]
pub struct Threshold<T> {
    pub subject: T,
    /// How the subject may compare with `limit`.
    allowed: &'static [Ordering],
    limit: f64,
}

impl<T> Threshold<T> {
    /// Reads every `where`. `subject` reads the name on the left.
    pub fn parse_all(
        params: &mut Params,
        help: &'static str,
        subject: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<Self>, QueryError> {
        use Ordering::{Equal, Greater, Less};
        const SIGNS: [(&str, &[Ordering]); 6] = [
            (">=", &[Greater, Equal]),
            ("<=", &[Less, Equal]),
            ("!=", &[Less, Greater]),
            (">", &[Greater]),
            ("<", &[Less]),
            ("=", &[Equal]),
        ];
        params.all("where", help, |text| {
            let parsed = SIGNS.iter().find_map(|&(sign, allowed)| {
                let (name, limit) = text.split_once(sign)?;
                Some((
                    name.trim(),
                    allowed,
                    limit.trim().parse::<f64>().ok().filter(|limit| limit.is_finite())?,
                ))
            });
            let (name, allowed, limit) = parsed
                .ok_or_else(|| format!("{text:?} is not a name, one of > >= < <= = !=, and a number"))?;
            Ok::<_, String>(Self { subject: subject(name)?, allowed, limit })
        })
    }

    pub fn admits(&self, value: Option<f64>) -> bool {
        self.compare(value).is_some_and(|order| self.allowed.contains(&order))
    }

    pub fn compare(&self, value: Option<f64>) -> Option<Ordering> {
        value?.partial_cmp(&self.limit)
    }
}
