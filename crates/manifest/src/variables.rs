//! `${VARIABLES}`, which clusterctl and Flux fill in before anything is parsed. So `[${A}]` and `${B:=a, b}` are valid
//! in a template though not in YAML, and their punctuation is hidden from the parser.

const PUNCTUATION: [char; 7] = ['{', '}', '[', ']', ',', ':', '#'];
/// Unicode keeps these for a program's own use.
const STAND_INS: [char; 7] = ['\u{fdd0}', '\u{fdd1}', '\u{fdd2}', '\u{fdd3}', '\u{fdd4}', '\u{fdd5}', '\u{fdd6}'];
/// Bounds the search for a closing brace.
const LONGEST: usize = 512;

pub(crate) fn is_in(text: &str) -> bool {
    text.contains("${")
}

/// One character for each of `text`'s. `None` if there is nothing to hide, or no way to.
pub(crate) fn mask(text: &str) -> Option<String> {
    if !is_in(text) || text.contains(STAND_INS) {
        return None;
    }
    let (mut masked, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let (variable, after) = after.split_at_checked(length(after).unwrap_or(0))?;
        masked.extend([before, "$"]);
        masked.extend(swap(variable, PUNCTUATION, STAND_INS));
        rest = after;
    }
    Some(masked + rest)
}

pub(crate) fn unmask(text: &str) -> String {
    swap(text, STAND_INS, PUNCTUATION).collect()
}

/// The length of the `{NAME…}` that `text` starts with, if it does.
fn length(text: &str) -> Option<usize> {
    text.strip_prefix('{').filter(|name| name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_'))?;
    let mut depth = 0;
    let mut line = text.bytes().take(LONGEST).take_while(|byte| *byte != b'\n');
    let end = line.position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    });
    let variable = text.get(..=end?)?;
    ['"', '\''].into_iter().all(|quote| keeps_inside(variable, quote)).then_some(variable.len())
}

/// A default may be quoted. Any other quote ends the string that an unclosed `${` stands in.
fn keeps_inside(variable: &str, quote: char) -> bool {
    let Some((before, _)) = variable.split_once(quote) else { return true };
    before.contains(['=', '-']) && variable.matches(quote).count().is_multiple_of(2)
}

fn swap(text: &str, from: [char; 7], to: [char; 7]) -> impl Iterator<Item = char> {
    text.chars().map(move |c| from.into_iter().zip(to).find(|(old, _)| *old == c).map_or(c, |(_, new)| new))
}
