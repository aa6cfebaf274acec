//! Recognises the source of a Helm chart, which is a Go template and no manifest yet.

use crate::Remark;

/// What only Helm gives a template. A ClusterClass has Go templates too, and cloud-init has Jinja.
const SIGNS: [&str; 6] = [".Values", ".Release.", ".Chart.", ".Capabilities.", ".Files.", "include \""];

/// Returns advice if the text looks like a Helm template. Call it only for text that is not a valid manifest, since a
/// valid one may quote such templates in its values.
pub(crate) fn find(text: &str) -> Option<Remark> {
    let has_sign = |action: &str| {
        let action = action.split("}}").next().unwrap_or_default();
        SIGNS.iter().any(|sign| action.contains(sign))
    };
    let is_helm = |line: &str| {
        line.starts_with("{{") || (!line.trim_start().starts_with('#') && line.split("{{").skip(1).any(has_sign))
    };
    let advice = "this looks like a Helm chart's source: render it first with `helm template`, and use the output";
    text.lines().position(is_helm).map(|index| Remark::new(index + 1, advice))
}
