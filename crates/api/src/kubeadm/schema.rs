//! The CRDs' schema of a kubeadm config.
//!
//! The API server drops whatever a schema does not declare, even from objects that are stored already. That would turn a
//! stored typo into a changed spec, and so into a rollout. So every node keeps unknown fields, and `policy.rs` refuses them.
//!
//! The API server lets an unchanged value of the wrong type pass, unless that value is a map. A map in place of a list is the
//! commonest such mistake, since `extraArgs` was a map in v1beta1, and it would block every update, even of a finalizer. So the
//! policy checks that a list is a list, too. Within a list the schema can, since lists are compared as a whole.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::KubeadmConfigSpec;
use super::fields::{Field, KUBEADM_CONFIG_SPEC, Type};

impl JsonSchema for KubeadmConfigSpec {
    fn schema_name() -> Cow<'static, str> {
        "KubeadmConfigSpec".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schema(KUBEADM_CONFIG_SPEC, false).into()
    }
}

fn schema(kind: Type, is_within_list: bool) -> Map<String, Value> {
    let typed = match kind {
        Type::Text | Type::Choice(_) => json!({"type": "string"}),
        Type::ShortText => json!({"type": "string", "minLength": 1, "maxLength": 512}),
        Type::Bool => json!({"type": "boolean"}),
        Type::Integer => json!({"type": "integer", "format": "int32"}),
        Type::Days(most) => json!({"type": "integer", "format": "int32", "minimum": 1, "maximum": most}),
        // The API server does not allow this one to keep unknown fields.
        Type::Quantity => return Map::from_iter([("x-kubernetes-int-or-string".to_owned(), true.into())]),
        Type::List(item) if is_within_list => json!({"type": "array", "items": schema(*item, true)}),
        Type::List(item) => json!({"items": schema(*item, true)}),
        Type::Map(value) => json!({"type": "object", "additionalProperties": schema(*value, is_within_list)}),
        Type::Object(fields) => {
            let properties: Value = fields.iter().map(|field| property(field, is_within_list)).collect();
            json!({"type": "object", "properties": properties})
        }
    };
    let mut schema = typed.as_object().cloned().unwrap_or_default();
    schema.insert("x-kubernetes-preserve-unknown-fields".to_owned(), true.into());
    schema
}

fn property(Field(name, kind, description): &Field, is_within_list: bool) -> (&'static str, Value) {
    let description = match kind {
        Type::Choice(words) => format!("{description} One of: {}.", words.join(", ")),
        _ => (*description).to_owned(),
    };
    let mut schema = schema(*kind, is_within_list);
    schema.insert("description".to_owned(), description.into());
    (name, schema.into())
}
