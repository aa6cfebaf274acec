//! Container images, by name.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Image<'a> {
    /// Everything before the last slash; empty if there is none.
    pub(super) repository: &'a str,
    pub(super) name: &'a str,
    pub(super) tag: &'a str,
}

impl<'a> Image<'a> {
    /// A digest is left out: it cannot hold for another tag.
    pub(super) fn parse(text: &'a str) -> Image<'a> {
        let text = text.split_once('@').map_or(text, |(named, _)| named);
        let (repository, last) = text.rsplit_once('/').unwrap_or(("", text));
        let (name, tag) = last.split_once(':').unwrap_or((last, ""));
        Image { repository, name, tag }
    }
}

impl fmt::Display for Image<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Image { repository, name, tag } = self;
        write!(f, "{repository}{}{name}:{tag}", if repository.is_empty() { "" } else { "/" })
    }
}

/// The release in a tag such as `v1.11.1` or `1.11.1_vendor.2`.
pub(super) fn release(tag: &str) -> Option<[u32; 3]> {
    let mut numbers = tag.strip_prefix('v').unwrap_or(tag).splitn(3, '.');
    let (major, minor) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
    Some([major, minor, numbers.next()?.split(['-', '_', '+']).next()?.parse().ok()?])
}
