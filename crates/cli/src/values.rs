//! Parsers for flags and environment variables. Each error says what a valid value is.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

type Parsed<T> = Result<T, &'static str>;

pub fn variable(name: &str, parse: fn(&str) -> Parsed<String>) -> anyhow::Result<Option<String>> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.map(|value| parse(&value).map_err(|hint| anyhow::anyhow!("{name} is {value:?}: {hint}"))).transpose()
}

/// Wraps `parse` to accept an empty value, which a manifest passes when it fills a flag from an unset variable.
pub fn optional(parse: fn(&str) -> Parsed<String>) -> impl Fn(&str) -> Parsed<String> + Clone {
    move |text| if text.is_empty() { Ok(String::new()) } else { parse(text) }
}

fn is_word(text: &str, inside: &str, letter: fn(&char) -> bool) -> bool {
    let is_plain = |c: char| letter(&c) || c.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || inside.contains(c))
}

pub fn namespace(text: &str) -> Parsed<String> {
    let is_valid = text.len() <= 63 && is_word(text, "-", char::is_ascii_lowercase);
    is_valid.then(|| text.to_owned()).ok_or("name one namespace, in up to 63 lower-case letters, digits and '-'")
}

pub fn object_name(text: &str) -> Parsed<String> {
    let is_valid = text.len() <= 253 && text.split('.').all(|part| is_word(part, "-", char::is_ascii_lowercase));
    is_valid.then(|| text.to_owned()).ok_or("use up to 253 lower-case letters, digits, '-' and '.'")
}

pub fn label_value(text: &str) -> Parsed<String> {
    let is_valid = text.len() <= 63 && is_word(text, "-_.", char::is_ascii_alphabetic);
    is_valid
        .then(|| text.to_owned())
        .ok_or("give the label's value alone, in up to 63 letters, digits, '-', '_' and '.'")
}

pub fn count(text: &str) -> Parsed<NonZeroUsize> {
    text.parse().map_err(|_| "give a whole number of at least 1")
}

pub fn duration(text: &str) -> Parsed<Duration> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let is_sensible = |duration: &Duration| (Duration::from_millis(100)..=Duration::from_hours(24)).contains(duration);
    parsed.filter(is_sensible).ok_or("give a time from 100ms to 24h with its unit, such as 40s or 1m30s")
}

/// Where to listen.
#[derive(Clone, Debug)]
pub enum Address {
    /// `:PORT`: every IPv4 and IPv6 address of this host, as in Go's controllers.
    Any { port: u16 },
    /// `HOST:PORT`, as it was written.
    Host(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Any { port } => write!(f, ":{port}"),
            Address::Host(host_and_port) => f.write_str(host_and_port),
        }
    }
}

pub fn address(text: &str) -> Parsed<Address> {
    match text.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
        Some(("", Ok(port))) => Ok(Address::Any { port }),
        Some((_, Ok(_))) => Ok(Address::Host(text.to_owned())),
        _ => Err("give HOST:PORT or :PORT, such as 127.0.0.1:8443, [::1]:8443 or :8443"),
    }
}
