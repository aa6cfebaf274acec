//! Reads YAML as Kubernetes does.
//!
//! Kubernetes leaves a string unquoted unless its own parser would mistake it, and ours mistakes more: `oFF` for a
//! boolean, and a commit such as `12e45678` for a number that is too large. A second pass takes those as written.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Options};

/// Parses one YAML document. Do not show the error: it quotes the text, which may hold secrets.
pub fn read(text: &str) -> Result<Value, serde_saphyr::Error> {
    let options = |strict_booleans| {
        let mut options = Options::default();
        options.strict_booleans = strict_booleans;
        options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
        options
    };
    let mut value: Value = serde_saphyr::from_str_with_options(text, options(false))?;
    if !value.is_null() {
        serde_saphyr::with_deserializer_from_str_with_options(text, options(true), |text| {
            SecondPass(&mut value).deserialize(text)
        })?;
    }
    Ok(value)
}

/// Of a word that is a boolean in some case: whether it is written `off`, `Off` or `OFF`.
fn is_boolean_to_kubernetes(word: &str) -> bool {
    word.chars().skip(1).all(char::is_lowercase) || word.chars().all(char::is_uppercase)
}

/// Walks the text again beside what the first pass made of it.
struct SecondPass<'a>(&'a mut Value);

impl<'de> DeserializeSeed<'de> for SecondPass<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, text: D) -> Result<(), D::Error> {
        match self.0 {
            Value::Object(_) => return text.deserialize_map(self),
            Value::Array(_) => return text.deserialize_seq(self),
            Value::Bool(_) => match Value::deserialize(text)? {
                Value::String(word) if !is_boolean_to_kubernetes(&word) => *self.0 = word.into(),
                _ => {}
            },
            Value::String(own) if matches!(own.as_str(), ".inf" | "-.inf" | ".nan") => {
                *own = String::deserialize(text)?
            }
            _ => return IgnoredAny::deserialize(text).map(drop),
        }
        Ok(())
    }
}

impl<'de> Visitor<'de> for SecondPass<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what the first pass found")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            fields.next_value_seed(SecondPass(self.0.get_mut(key).unwrap_or(&mut Value::Null)))?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for item in self.0.as_array_mut().into_iter().flatten() {
            items.next_element_seed(SecondPass(item))?;
        }
        items.next_element::<IgnoredAny>().map(drop)
    }
}
