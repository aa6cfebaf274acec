//! Wording shared by every message.

use std::error::Error;
use std::fmt::Display;

/// Text from a cluster or a user, made fit for a message: one line, no control characters, at most `limit` long.
pub fn printable(text: &str, limit: usize) -> String {
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut clean = text.chars().map(|c| if c.is_control() || is_bidi_control(c) { ' ' } else { c });
    let mut line: String = clean.by_ref().take(limit).collect();
    if clean.next().is_some() {
        line.push('…');
    }
    line
}

/// Joins the first seven items and counts the rest, as in `a, b, c and 4 more`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    const SHOWN: usize = 7;
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(separator),
        more => format!("{} and {more} more", shown.join(separator)),
    }
}

/// A number with its noun, as in `1 Machine` or `2 Machines`. The plural must be formed with `s`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A size in binary units, rounded down, as in `2.0 GiB`.
pub fn bytes(count: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    units.into_iter().find(|(_, shift)| count >> shift > 0).map_or(format!("{count} B"), |(unit, shift)| {
        let tenths = (u128::from(count) * 10) >> shift;
        format!("{}.{} {unit}", tenths / 10, tenths % 10)
    })
}

/// The message of the innermost error, on one line. The outer layers of a network error rarely add anything.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    printable(&root.to_string(), 300)
}

/// YAML with each scalar on one line, as the tools that search such files expect.
pub fn yaml(value: &impl serde::Serialize) -> Result<String, String> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_with_options(value, options).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_excess_are_dropped() {
        assert_eq!(printable("a\u{1b}[31m\nb", 20), "a [31m b");
        assert_eq!(printable("a\u{9b}b\u{202e}c", 20), "a b c");
        assert_eq!(printable("ééé", 2), "éé…");
        assert_eq!(printable("ééé", 3), "ééé");
    }

    #[test]
    fn text_that_kubernetes_would_read_as_another_type_is_quoted() {
        let lookalikes =
            ["on", "no", "y", "N", "Off", "0644", "1e3", "0x1f", "1_000", "true", "null", "~", "1.34", "0b1", ""];
        for text in lookalikes {
            let written = yaml(&serde_json::json!({"key": text})).unwrap();
            assert!(written.starts_with("key: \"") || written.starts_with("key: '"), "{written}");
        }
    }

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!([1023, 1536, 20 << 20, 8 << 30].map(bytes), ["1023 B", "1.5 KiB", "20.0 MiB", "8.0 GiB"]);
    }

    #[test]
    fn long_lists_are_cut() {
        assert_eq!(list(1..=2, ", "), "1, 2");
        assert_eq!(list(1..=9, ","), "1,2,3,4,5,6,7 and 2 more");
    }
}
