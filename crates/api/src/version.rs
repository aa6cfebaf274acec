//! Versions of Kubernetes and of etcd.

use std::fmt;
use std::str::FromStr;

/// A semantic version, read with or without its `v` and always written with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(semver::Version);

/// A minor release, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Minor(pub u64, pub u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a semantic version such as v1.34.3")]
pub struct NotAVersion(String);

impl Version {
    /// The release at the start of an image tag, such as 3.5.21 in `3.5.21-0` or in `v3.5.21_vendor.1`.
    pub fn of_image_tag(tag: &str) -> Option<Version> {
        tag.split(['-', '_', '+']).next()?.parse().ok()
    }

    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    pub fn minor(&self) -> Minor {
        Minor(self.0.major, self.0.minor)
    }

    /// Whether the two differ at most in a vendor's suffix.
    pub fn is_same_release(&self, other: &Version) -> bool {
        (self.minor(), self.0.patch) == (other.minor(), other.0.patch)
    }
}

impl Minor {
    #[must_use]
    pub fn next(self) -> Minor {
        Minor(self.0, self.1.saturating_add(1))
    }
}

impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        text.strip_prefix('v').unwrap_or(text).parse().map(Version).map_err(|_| NotAVersion(text.to_owned()))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Lowest first.
    const SUFFIXES: [&str; 7] = ["-alpha.2", "-alpha.10", "-beta.0", "-rc.1", "", "+vendor.2", "+vendor.10"];

    #[test]
    fn only_whole_semantic_versions_parse() {
        for text in ["", "v", "1.34", "v1.34.x", "vv1.34.3", "v1.034.3", " v1.34.3", "latest"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_vendors_build_is_another_version() {
        assert_ne!("v1.34.3+vmware.1".parse::<Version>(), "v1.34.3+vmware.2".parse::<Version>());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_parses_is_written_back_as_it_came(text in r"v{0,2}([0-9]{1,2}|[0-9]{20})(\.[0-9]{1,2}){1,3}([-+][-+.0-9aé ]{0,5})?|.{0,12}") {
            match text.parse::<Version>() {
                Ok(version) => prop_assert_eq!(version.to_string(), format!("v{}", text.strip_prefix('v').unwrap_or(&text))),
                Err(error) => prop_assert_eq!(error, NotAVersion(text)),
            }
        }

        #[test]
        fn a_suffix_orders_only_within_a_release(
            a in (0..2_u64, 8..12_u64, 0..2_u64),
            b in (0..2_u64, 8..12_u64, 0..2_u64),
            ranks in (0..SUFFIXES.len(), 0..SUFFIXES.len()),
        ) {
            let [first, second] = [(a, ranks.0), (b, ranks.1)].map(|((major, minor, patch), rank)| {
                format!("v{major}.{minor}.{patch}{}", SUFFIXES[rank]).parse::<Version>().unwrap()
            });
            prop_assert_eq!(first.cmp(&second), (a, ranks.0).cmp(&(b, ranks.1)));
            prop_assert_eq!((first.is_same_release(&second), first.minor()), (a == b, Minor(a.0, a.1)));
        }

        #[test]
        fn the_v_is_optional_and_order_is_numeric(a: (u8, u8, u8), b: (u8, u8, u8)) {
            let bare = format!("{}.{}.{}", a.0, a.1, a.2);
            let first: Version = bare.parse().unwrap();
            let second: Version = format!("v{}.{}.{}", b.0, b.1, b.2).parse().unwrap();
            prop_assert_eq!(first.to_string(), format!("v{bare}"));
            prop_assert_eq!(first.cmp(&second), a.cmp(&b));
        }
    }
}
