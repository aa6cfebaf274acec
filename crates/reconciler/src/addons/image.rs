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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn an_image_comes_apart_as_it_was_put_together(
            repository in r"([a-z.]{1,5}(:5000)?(/[a-z]{1,3}){0,2})?",
            name in "[a-z-]{1,5}",
            tag in r"[a-z0-9._-]{1,8}",
            digest in "(@sha256:[0-9a-f]{4})?",
        ) {
            let text = format!("{repository}/{name}:{tag}");
            let (text, image) = (text.trim_start_matches('/'), Image { repository: &repository, name: &name, tag: &tag });
            let pinned = format!("{text}{digest}");
            prop_assert_eq!((image.to_string(), Image::parse(&pinned)), (text.to_owned(), image));
        }

        #[test]
        fn a_tag_gives_its_three_numbers_or_none(numbers: [u32; 3], v in "v?", suffix in "([-_+].{0,6})?", junk in "[^.]{0,6}") {
            let [major, minor, patch] = numbers;
            prop_assert_eq!(release(&format!("{v}{major}.{minor}.{patch}{suffix}")), Some(numbers));
            prop_assert_eq!(release(&format!("{v}{major}.{minor}{junk}")), None);
        }
    }
}
