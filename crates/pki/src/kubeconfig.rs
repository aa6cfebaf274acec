//! The kubeconfig in a cluster's `<cluster>-kubeconfig` Secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use quorate_api::kubeadm::KeyAlgorithm;
use quorate_api::yaml;
use serde_json::{Value, json};

use crate::{Authority, Error, KeyMaterial, Subject, Validity};

pub const VALIDITY_DAYS: i64 = 365;

/// An administrator's kubeconfig for `server`, signed by the cluster's CA.
pub fn issue(
    cluster: &str,
    server: &str,
    ca: &KeyMaterial,
    algorithm: KeyAlgorithm,
    now: Timestamp,
) -> Result<String, Error> {
    let client = Authority::load(ca)?.issue(Subject::ADMIN, algorithm, now, VALIDITY_DAYS)?;
    let (user, context) = (format!("{cluster}-admin"), format!("{cluster}-admin@{cluster}"));
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {
            "server": server,
            "certificate-authority-data": BASE64_STANDARD.encode(&ca.public),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(client.public),
            "client-key-data": BASE64_STANDARD.encode(client.private),
        }}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
    });
    quorate_api::text::yaml(&config).map_err(Error::Generation)
}

/// The same kubeconfig with a new certificate for each user that has one. Its server and all else stay.
pub fn renew(kubeconfig: &str, ca: &KeyMaterial, algorithm: KeyAlgorithm, now: Timestamp) -> Result<String, Error> {
    let mut config = yaml::read(kubeconfig).map_err(|_| Error::Generation("it is not a kubeconfig".to_owned()))?;
    let client = Authority::load(ca)?.issue(Subject::ADMIN, algorithm, now, VALIDITY_DAYS)?;
    let users = config.get_mut("users").and_then(Value::as_array_mut).into_iter().flatten();
    for user in users.filter_map(|user| user.get_mut("user")?.as_object_mut()) {
        if user.contains_key("client-certificate-data") {
            user.insert("client-certificate-data".to_owned(), json!(BASE64_STANDARD.encode(&client.public)));
            user.insert("client-key-data".to_owned(), json!(BASE64_STANDARD.encode(&client.private)));
        }
    }
    quorate_api::text::yaml(&config).map_err(Error::Generation)
}

/// When the first of its client certificates expires, if it has any.
pub fn expiry(kubeconfig: &str) -> Option<Timestamp> {
    let config = yaml::read(kubeconfig).ok()?;
    let expiry = |user: &Value| {
        let pem = BASE64_STANDARD.decode(user.pointer("/user/client-certificate-data")?.as_str()?).ok()?;
        Some(Validity::of(str::from_utf8(&pem).ok()?).ok()?.not_after)
    };
    config.get("users")?.as_array()?.iter().filter_map(expiry).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_lasts_a_year_and_keeps_an_awkward_name_as_text() {
        let now = Timestamp::constant(1_800_000_000, 0);
        let ca = KeyMaterial::new_authority(KeyAlgorithm::EcdsaP256, now, 3650).unwrap();
        let text = issue("on", "https://127.0.0.1:6443", &ca, KeyAlgorithm::EcdsaP256, now).unwrap();
        assert_eq!(expiry(&text).unwrap().as_second() - now.as_second(), 365 * 86_400);
        let config = yaml::read(&text).unwrap();
        assert_eq!(config["clusters"][0]["name"], "on");
        assert_eq!(config["current-context"], "on-admin@on");

        let later = now + jiff::SignedDuration::from_hours(24 * 200);
        let renewed = renew(&text, &ca, KeyAlgorithm::EcdsaP256, later).unwrap();
        assert_eq!(expiry(&renewed).unwrap().as_second() - later.as_second(), 365 * 86_400);
        assert_eq!(yaml::read(&renewed).unwrap()["clusters"], config["clusters"]);
    }
}
