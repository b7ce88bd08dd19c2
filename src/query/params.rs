//! A query string, read so that a mistake is an error that names it and never an empty answer.

use std::fmt::Display;

use itertools::Itertools;

use super::QueryError;
use crate::access::Scope;
use crate::reading::time_syntax;

/// A parameter that a route takes, as the OpenAPI description shows it.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub help: &'static str,
    pub repeats: bool,
    pub choices: Vec<&'static str>,
}

/// Each parameter is taken out by whoever understands it. What is left over is unknown.
pub struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<Parameter>,
    /// Of whoever asks.
    pub scope: Scope,
}

pub fn invalid(name: &str, problem: impl Display) -> QueryError {
    QueryError::Invalid(format!("parameter \"{name}\": {problem}"))
}

pub fn parse_duration_ms(text: &str) -> Result<i64, String> {
    Ok(time_syntax::parse_signed_duration(text)?.as_millis() as i64)
}

impl Params {
    pub fn parse(query: &str, scope: Scope) -> Self {
        Self {
            pairs: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            known: Vec::new(),
            scope,
        }
    }

    /// A parameter that may repeat.
    pub fn all<T, E: Display>(
        &mut self,
        name: &'static str,
        help: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, QueryError> {
        self.take(Parameter { name, help, repeats: true, choices: Vec::new() }, parse)
    }

    /// A repeatable parameter that takes any text.
    pub fn names<T>(
        &mut self,
        name: &'static str,
        help: &'static str,
        make: impl Fn(&str) -> T,
    ) -> Result<Vec<T>, QueryError> {
        self.all(name, help, |text| Ok::<_, String>(make(text)))
    }

    pub fn one<T, E: Display>(
        &mut self,
        name: &'static str,
        help: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, QueryError> {
        Ok(self.take(Parameter { name, help, repeats: false, choices: Vec::new() }, parse)?.pop())
    }

    /// A parameter that takes one of a few words.
    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        help: &'static str,
        choices: &[(&'static str, T)],
    ) -> Result<Option<T>, QueryError> {
        let words = choices.iter().map(|&(word, _)| word).collect_vec();
        let parse = |word: &str| {
            let found = choices.iter().find(|(choice, _)| *choice == word).map(|&(_, value)| value);
            found.ok_or_else(|| format!("{word:?} is not one of {}", words.join(", ")))
        };
        Ok(self.take(Parameter { name, help, repeats: false, choices: words.clone() }, parse)?.pop())
    }

    fn take<T, E: Display>(
        &mut self,
        parameter: Parameter,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, QueryError> {
        let Parameter { name, repeats, .. } = parameter;
        self.known.push(parameter);
        let values = self.pairs.extract_if(.., |(key, _)| key == name).collect_vec();
        if values.len() > 1 && !repeats {
            return Err(invalid(name, "it is given more than once"));
        }
        let parse = |(_, value): &(String, String)| match value.as_str() {
            "" => Err(invalid(name, "it is empty")),
            value => parse(value).map_err(|problem| invalid(name, problem)),
        };
        values.iter().map(parse).collect()
    }

    /// Returns all that were asked for.
    pub fn finish(self) -> Result<Vec<Parameter>, QueryError> {
        let Some((name, _)) = self.pairs.first() else { return Ok(self.known) };
        let known = self.known.iter().map(|parameter| parameter.name).join(", ");
        Err(QueryError::Invalid(format!("unknown parameter {name:?}; this route takes {known}")))
    }
}
