//! Times as an API server accepts them.
//!
//! A field with `format: date-time` takes more than [`Timestamp`] parses: the last day of the year 9999, which people
//! write for "never", offsets up to 99:99, and fractions of any length. An object that cannot be parsed stops every
//! reconcile of its cluster, remediation included, so every time in an object is read here.

use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// 0000-01-01T00:00:00Z. An API server would refuse an earlier time if we wrote it back.
pub const EARLIEST: Timestamp = Timestamp::constant(-62_167_219_200, 0);
/// 9999-12-30T22:00:00Z, the last whole second that a [`Timestamp`] holds.
pub const LATEST: Timestamp = Timestamp::constant(253_402_207_200, 0);

/// Parses a time, and clamps it to the range from [`EARLIEST`] to [`LATEST`]. `None` if the text is not a time.
pub fn parse(text: &str) -> Option<Timestamp> {
    match text.parse::<Timestamp>() {
        Ok(time) => Some(time.clamp(EARLIEST, LATEST)),
        Err(_) => Some(add(Timestamp::UNIX_EPOCH, since_epoch(text)?)),
    }
}

/// The sum, which stops at [`EARLIEST`] and [`LATEST`] and so cannot overflow.
pub fn add(time: Timestamp, duration: SignedDuration) -> Timestamp {
    let limit = if duration.is_negative() { EARLIEST } else { LATEST };
    time.checked_add(duration).map_or(limit, |sum| sum.clamp(EARLIEST, LATEST))
}

/// Follows the API server's check, which ignores case and all that follows a second `T`, and lets any character
/// introduce the fraction.
fn since_epoch(text: &str) -> Option<SignedDuration> {
    let text = text.to_ascii_uppercase();
    let mut parts = text.split('T');
    let (date, (clock, rest)) = (parts.next()?, parts.next()?.split_at_checked("00:00:00".len())?);
    let local = DateTime::strptime("%Y-%m-%d %H:%M:%S", format!("{date} {clock}")).ok()?;
    let (fraction, offset) = split_offset(rest)?;
    let whole_seconds = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
    Some(whole_seconds + fraction_of_second(fraction)? - offset)
}

/// Takes `Z`, `+HH:MM` or `-HH:MM` off the end.
fn split_offset(text: &str) -> Option<(&str, SignedDuration)> {
    if let Some(before) = text.strip_suffix('Z') {
        return Some((before, SignedDuration::ZERO));
    }
    let (before, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let (hours, minutes) = offset.strip_prefix(['+', '-'])?.split_once(':')?;
    let length = SignedDuration::from_mins(digits(hours)? * 60 + digits(minutes)?);
    Some((before, if offset.starts_with('-') { -length } else { length }))
}

/// Digits beyond the ninth are dropped.
fn fraction_of_second(text: &str) -> Option<SignedDuration> {
    let mut characters = text.chars();
    if characters.next().is_none() {
        return Some(SignedDuration::ZERO);
    }
    let fraction = characters.as_str();
    if fraction.is_empty() || !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    digits(&format!("{fraction:0<9.9}")).map(SignedDuration::from_nanos)
}

fn digits(text: &str) -> Option<i64> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) { text.parse().ok() } else { None }
}

fn parse_field<E: Error>(text: &str) -> Result<Timestamp, E> {
    parse(text).ok_or_else(|| E::custom(format!("{text:?} is not a time such as 2027-01-31T22:00:00Z")))
}

/// For `#[serde(deserialize_with)]`.
pub(crate) fn required<'de, D: Deserializer<'de>>(field: D) -> Result<Timestamp, D::Error> {
    parse_field(&String::deserialize(field)?)
}

/// For `#[serde(default, deserialize_with)]`.
pub(crate) fn optional<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Timestamp>, D::Error> {
    Option::<String>::deserialize(field)?.as_deref().map(parse_field).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_api_server_accepts_is_read_and_kept_within_the_limits() {
        for (text, expected) in [
            ("2027-01-31T22:00:00+01:00", "2027-01-31T21:00:00Z"),
            ("2027-01-31t22:00:00z", "2027-01-31T22:00:00Z"),
            ("9999-12-31T23:59:59Z", "9999-12-30T22:00:00Z"),
            ("9999-12-31T23:59:59.999999999-99:99", "9999-12-30T22:00:00Z"),
            ("9999-12-31T00:00:00+48:00", "9999-12-29T00:00:00Z"),
            ("0000-01-01T00:00:00+01:00", "0000-01-01T00:00:00Z"),
            ("0000-01-01T00:00:00+99:99", "0000-01-01T00:00:00Z"),
            ("2027-01-01T00:00:00-30:90", "2027-01-02T07:30:00Z"),
            ("2027-01-01T00:00:00.12345678999999999999Z", "2027-01-01T00:00:00.123456789Z"),
            ("2027-01-01T00:00:00é5Z", "2027-01-01T00:00:00.5Z"),
            ("2027-01-01T00:00:00Ztomorrow", "2027-01-01T00:00:00Z"),
        ] {
            assert_eq!(parse(text).map(|time| time.to_string()).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_time() {
        let ends = ["", "é", ".Z", ".5xZ", "+1:00", "+-1:00", "ééééé"].map(|end| format!("2027-01-01T00:00:00{end}"));
        let others = ["", "tomorrow", "2027-01-01", "2027-02-30T00:00:00Z", "2027-01-01T00:00:0éZ"];
        for text in ends.iter().map(String::as_str).chain(others) {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
