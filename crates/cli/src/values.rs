//! The values that flags and variables take. Each error says what would do.

use std::num::NonZeroUsize;
use std::time::Duration;

type Parsed<T> = Result<T, &'static str>;

pub fn variable(name: &str, parse: fn(&str) -> Parsed<String>) -> anyhow::Result<Option<String>> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.map(|value| parse(&value).map_err(|mend| anyhow::anyhow!("{name} is {value:?}: {mend}"))).transpose()
}

/// A manifest that fills a flag from an unset variable leaves it empty.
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

/// `:8080` is every interface, as in Go's controllers.
pub fn address(text: &str) -> Parsed<String> {
    match text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some(("", port)) => Ok(format!("0.0.0.0:{port}")),
        Some(_) => Ok(text.to_owned()),
        None => Err("give HOST:PORT or :PORT, such as 127.0.0.1:8080"),
    }
}
