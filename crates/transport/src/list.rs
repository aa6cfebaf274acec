//! The reply to a list request.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct List<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

impl<T> List<T> {
    pub fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }

    /// The value of `continue` that asks for the rest.
    pub fn next_page(&self) -> Option<&str> {
        Some(self.metadata.next_page.as_str()).filter(|token| !token.is_empty())
    }

    pub fn into_items(self) -> Vec<T> {
        self.items.unwrap_or_default()
    }
}
