//! A column: one figure of a row or a report, with its name for programs, its heading for people, and how it is shown.
//!
//! `row_columns` and `report_columns` define each figure once, and every format picks from them.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;

use super::table::{Table, csv_line};
use super::time::{clock_length, formatted_time};
use crate::text::{UNKNOWN, grouped, percent, size};

/// It is displayed as CSV has it, and serialized as JSON has it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum Value<'a> {
    Unknown,
    Flag(bool),
    Whole(u64),
    Number(f64),
    Text(Cow<'a, str>),
}

impl Value<'_> {
    pub(crate) fn number(&self) -> Option<f64> {
        match *self {
            Self::Whole(whole) => Some(whole as f64),
            Self::Number(number) => Some(number),
            Self::Unknown | Self::Flag(_) | Self::Text(_) => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => Ok(()),
            Self::Flag(flag) => flag.fmt(f),
            Self::Whole(whole) => whole.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl From<f64> for Value<'_> {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl From<u64> for Value<'_> {
    fn from(whole: u64) -> Self {
        Self::Whole(whole)
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

/// How a table shows a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Text,
    /// Unix time, as a local date and time.
    Date,
    Decimals(usize),
    /// Up to two decimals, and none for a whole number.
    Short,
    /// A share as a percentage, with this many decimals.
    Percent(usize),
    /// A percentage that is 100 only for exactly all.
    Coverage,
    Count,
    Nanoseconds,
    Bytes,
    /// Seconds, as Slurm writes a job's time.
    Clock,
}

impl Style {
    pub(crate) fn show(self, value: Value<'_>) -> String {
        match (self, value.number(), &value) {
            (.., Value::Unknown) => UNKNOWN.to_owned(),
            (Self::Text, ..) | (_, None, _) => value.to_string(),
            (Self::Count, _, &Value::Whole(count)) => grouped(count),
            (Self::Count, Some(count), _) => grouped(count.round() as u64),
            (Self::Date, Some(unix_s), _) => formatted_time(unix_s, "%Y-%m-%d %H:%M"),
            (Self::Decimals(decimals), Some(number), _) => format!("{number:.decimals$}"),
            (Self::Short, Some(number), _) => ((number * 100.0).round() / 100.0).to_string(),
            (Self::Percent(decimals), Some(share), _) => format!("{:.decimals$}%", share * 100.0),
            (Self::Coverage, Some(share), _) => percent(share),
            (Self::Nanoseconds, Some(nanoseconds), _) => format!("{:.1}ms", nanoseconds / 1e6),
            (Self::Bytes, Some(bytes), _) => size(bytes as u64),
            (Self::Clock, Some(seconds), _) => clock_length(seconds),
        }
    }
}

#[derive(Debug)]
enum Reader<T> {
    Field(fn(&T) -> Value<'_>),
    /// One of a list, such as the counts.
    Element(fn(&T, usize) -> Value<'_>, usize),
}

#[derive(Debug)]
pub(crate) struct Column<T> {
    /// Its name in CSV and JSON.
    pub key: Cow<'static, str>,
    pub heading: Cow<'static, str>,
    pub style: Style,
    reader: Reader<T>,
}

impl<T> Column<T> {
    pub(crate) const fn new(key: &'static str, heading: &'static str, style: Style, read: fn(&T) -> Value<'_>) -> Self {
        Self { key: Cow::Borrowed(key), heading: Cow::Borrowed(heading), style, reader: Reader::Field(read) }
    }

    /// One that no table shows.
    pub(crate) const fn for_programs(key: &'static str, read: fn(&T) -> Value<'_>) -> Self {
        Self::new(key, "", Style::Text, read)
    }

    /// One that only tables show.
    pub(crate) const fn for_people(heading: &'static str, style: Style, read: fn(&T) -> Value<'_>) -> Self {
        Self::new("", heading, style, read)
    }

    pub(crate) fn element(
        key: &str,
        heading: &str,
        style: Style,
        read: fn(&T, usize) -> Value<'_>,
        index: usize,
    ) -> Self {
        Self {
            key: key.to_owned().into(),
            heading: heading.to_owned().into(),
            style,
            reader: Reader::Element(read, index),
        }
    }

    pub(crate) fn value<'a>(&self, item: &'a T) -> Value<'a> {
        match self.reader {
            Reader::Field(read) => read(item),
            Reader::Element(read, index) => read(item, index),
        }
    }

    pub(crate) fn show(&self, item: &T) -> String {
        self.style.show(self.value(item))
    }

    pub(crate) fn is_number(&self) -> bool {
        !matches!(self.style, Style::Text | Style::Date)
    }

    /// As [`Table::new`] takes it.
    pub(crate) fn aligned_heading(&self) -> String {
        format!("{}{}", if self.is_number() { ">" } else { "" }, self.heading)
    }
}

/// Nothing, if there are no items.
pub(crate) fn table<'a, T: 'a>(columns: &[Column<T>], items: impl IntoIterator<Item = &'a T>) -> String {
    let mut table = Table::new(columns.iter().map(Column::aligned_heading));
    items.into_iter().for_each(|item| table.push(columns.iter().map(|column| column.show(item))));
    if table.is_empty() { String::new() } else { table.render() }
}

pub(crate) fn csv<T>(columns: &[Column<T>], items: &[T]) -> String {
    let line = |item| csv_line(columns.iter().map(|column| column.value(item).to_string()));
    csv_line(columns.iter().map(|column| &column.key)) + &items.iter().map(line).collect::<String>()
}
