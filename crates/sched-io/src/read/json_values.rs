//! JSON as people write it: with comments, keys in any case, and numbers with or without quotes.

use std::fmt;

use serde::de::{DeserializeOwned, Error, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::lexing::{quoted_length, skip_blanks};
use super::{ReadError, Result, fail};
use crate::FORMAT;

/// Blanks out comments, puts keys in lower case, and quotes `NaN` and `Infinity`, so that they are
/// reported with their task. Lines keep their numbers.
pub(super) fn normalise(mut text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some(special) = text.bytes().position(|byte| b"\"/#NI".contains(&byte)) {
        let (before, rest) = text.split_at(special);
        plain += before;
        let (start, comment) = (plain.len(), rest.len() - skip_blanks(rest).len());
        let word = ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word));
        let length = if rest.starts_with('"') {
            let length = quoted_length(rest).unwrap_or(rest.len());
            plain += &rest[..length];
            if skip_blanks(&rest[length..]).starts_with(':') {
                plain[start..].make_ascii_lowercase();
            }
            length
        } else if let Some(word) = word {
            let sign = plain.split_off(plain.trim_end_matches('-').len());
            plain += &format!("\"{sign}{word}\"");
            word.len()
        } else if comment > 0 {
            plain.extend(rest[..comment].chars().map(|c| if c == '\n' { c } else { ' ' }));
            comment
        } else if rest.starts_with("/*") {
            // It never ends, which the parser reports. Searching on from each `/*` would be quadratic.
            return plain + rest;
        } else {
            plain += &rest[..1];
            1
        };
        text = &rest[length..];
    }
    plain + text
}

/// Reads text that has been through [`normalise`].
pub(super) fn from_plain<T: DeserializeOwned>(plain: &str) -> Result<T> {
    serde_json::from_str(plain).map_err(|error| ReadError(error.to_string()))
}

pub(super) fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    from_plain(&normalise(text))
}

/// A version of the format that can be read.
pub(super) struct Format;

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Format, D::Error> {
        match Numbers::deserialize(deserializer)? {
            Numbers::One(version) if version == FORMAT as f64 => Ok(Format),
            _ => Err(D::Error::custom(format!(
                "this Partita reads only format {FORMAT}; upgrade it to read the format"
            ))),
        }
    }
}

/// A string, or a whole number that stands for its digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Name(pub String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Name, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(name) => Ok(Name(name)),
            serde_json::Value::Number(number) if !number.is_f64() => Ok(Name(number.to_string())),
            other => Err(D::Error::custom(format!("{other} is not a name"))),
        }
    }
}

/// A number, a list of them or a matrix. `null` is infinity.
#[derive(Clone, Debug)]
pub(super) enum Numbers {
    One(f64),
    List(Vec<f64>),
    Matrix(Vec<Vec<f64>>),
}

/// For a key whose `null` has a meaning, which a plain `Option` would take as left out.
pub(super) fn present<'de, D: Deserializer<'de>>(
    from: D,
) -> std::result::Result<Option<Numbers>, D::Error> {
    Numbers::deserialize(from).map(Some)
}

impl Numbers {
    pub(super) fn one(self, what: &str) -> Result<f64> {
        match self {
            Numbers::One(value) => Ok(value),
            Numbers::List(_) | Numbers::Matrix(_) => fail(format!("{what} must be one number")),
        }
    }

    /// One for each of `count` machines.
    pub(super) fn list(self, count: usize, what: &str) -> Result<Vec<f64>> {
        match self {
            Numbers::One(value) => Ok(vec![value; count]),
            Numbers::List(list) if list.len() == count => Ok(list),
            Numbers::List(list) => {
                fail(format!("{what} has {} entries, but there are {count} machines", list.len()))
            }
            Numbers::Matrix(_) => fail(format!("{what} must be a list of numbers")),
        }
    }

    /// One for each pair of `count` machines.
    pub(super) fn matrix(self, count: usize, what: &str) -> Result<Vec<Vec<f64>>> {
        match self {
            Numbers::One(value) => Ok(vec![vec![value; count]; count]),
            Numbers::List(_) => {
                fail(format!("{what} must be one number, or a row for each machine"))
            }
            Numbers::Matrix(rows) if rows.len() != count => {
                fail(format!("{what} has {} rows, but there are {count} machines", rows.len()))
            }
            Numbers::Matrix(rows) => {
                let checked =
                    |(index, row)| Numbers::List(row).list(count, &format!("{what}[{index}]"));
                rows.into_iter().enumerate().map(checked).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Numbers {
    fn deserialize<D: Deserializer<'de>>(
        deserializer: D,
    ) -> std::result::Result<Numbers, D::Error> {
        deserializer.deserialize_any(NumbersVisitor)
    }
}

struct NumbersVisitor;

type Visited<E> = std::result::Result<Numbers, E>;

impl<'de> Visitor<'de> for NumbersVisitor {
    type Value = Numbers;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number or a list of numbers")
    }

    fn visit_f64<E>(self, value: f64) -> Visited<E> {
        Ok(Numbers::One(value))
    }

    fn visit_i64<E>(self, value: i64) -> Visited<E> {
        Ok(Numbers::One(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Visited<E> {
        Ok(Numbers::One(value as f64))
    }

    fn visit_unit<E>(self) -> Visited<E> {
        Ok(Numbers::One(f64::INFINITY))
    }

    fn visit_str<E: Error>(self, text: &str) -> Visited<E> {
        text.trim()
            .parse()
            .map(Numbers::One)
            .map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Visited<A::Error> {
        let (mut list, mut rows) = (Vec::new(), Vec::new());
        while let Some(entry) = entries.next_element()? {
            match entry {
                Numbers::One(value) if rows.is_empty() => list.push(value),
                Numbers::List(row) if list.is_empty() => rows.push(row),
                _ => {
                    return Err(A::Error::custom("expected only numbers, or only rows of numbers"));
                }
            }
        }
        Ok(if rows.is_empty() { Numbers::List(list) } else { Numbers::Matrix(rows) })
    }
}
