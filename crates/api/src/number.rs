//! Integers as an API server accepts them, for `#[serde(deserialize_with)]`.
//!
//! An API server may store any 64-bit value in a custom resource's `format: int32` field, and several of Cluster API's
//! counts have no minimum. An object that cannot be parsed stops every reconcile of its cluster, so a number that does
//! not fit its type becomes the nearest one that does.

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Number;

pub(crate) trait Integer: TryFrom<i64> {
    const LIMITS: (Self, Self);
}

macro_rules! integers {
    ($($kind:ty),+) => { $(impl Integer for $kind { const LIMITS: (Self, Self) = (Self::MIN, Self::MAX); })+ };
}

integers!(i32, i64, u32, usize);

#[allow(clippy::cast_possible_truncation, reason = "the cast saturates, as is wanted")]
fn nearest<T: Integer>(number: &Number) -> T {
    let wide = number.as_i64().unwrap_or_else(|| number.as_f64().map_or(0, |float| float.round() as i64));
    let (least, most) = T::LIMITS;
    T::try_from(wide).unwrap_or(if wide < 0 { least } else { most })
}

pub(crate) fn required<'de, D: Deserializer<'de>, T: Integer>(field: D) -> Result<T, D::Error> {
    Ok(nearest(&Number::deserialize(field)?))
}

/// The field also needs `#[serde(default)]`.
pub(crate) fn optional<'de, D: Deserializer<'de>, T: Integer>(field: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<Number>::deserialize(field)?.as_ref().map(nearest))
}

/// A control plane's replicas. Its CRD refuses a negative count, which must never be taken as a wish for no Machines.
pub(crate) fn replicas<'de, D: Deserializer<'de>>(field: D) -> Result<Option<u32>, D::Error> {
    let unsigned = |count: i32| u32::try_from(count).map_err(|_| D::Error::custom("spec.replicas must be at least 1"));
    optional(field)?.map(unsigned).transpose()
}

/// A number that is no port reads as 0, which means unset: the nearest port would be some other server's.
pub(crate) fn port<'de, D: Deserializer<'de>>(field: D) -> Result<u16, D::Error> {
    Ok(u16::try_from(required::<D, i64>(field)?).unwrap_or(0))
}

/// `None` for the -1 that our CRDs put into a status that has never been written.
pub(crate) fn observed_generation<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(optional::<_, i64>(deserializer)?.filter(|generation| *generation >= 0))
}
