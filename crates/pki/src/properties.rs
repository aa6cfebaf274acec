//! Certificates, keys and kubeconfigs of any date, and damaged in any place.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use quorate_api::kubeadm::KeyAlgorithm::EcdsaP256;
use serde_json::json;

use crate::{Authority, Error, KeyMaterial, Subject, Validity, kubeconfig};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const DAY: i64 = 86_400;
static CA: LazyLock<KeyMaterial> = LazyLock::new(|| KeyMaterial::new_authority(EcdsaP256, NOW, 3650).unwrap());

fn damaged(text: &str, changes: &[(Index, u8)]) -> String {
    let block = pem::parse(text).unwrap();
    let mut der = block.contents().to_vec();
    for (place, byte) in changes {
        *place.get_mut(&mut der) = *byte;
    }
    pem::encode(&pem::Pem::new(block.tag(), der))
}

fn changes() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec(any::<(Index, u8)>(), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// These years span 2050, where X.509 changes how it writes a date.
    #[test]
    fn an_authority_is_read_back_with_the_dates_that_it_was_given(second in 0..4_000_000_000_i64, days in 1..=36_500_i64) {
        let ca = KeyMaterial::new_authority(EcdsaP256, Timestamp::from_second(second).unwrap(), days).unwrap();
        let Validity { not_before, not_after } = Validity::of(&ca.public).unwrap();
        prop_assert_eq!([not_before.as_second(), not_after.as_second()], [second - 3600, second + days * DAY]);
    }

    #[test]
    fn dates_that_a_certificate_cannot_hold_are_an_error(days in prop_oneof![any::<i64>(), -4_000_000..4_000_000_i64]) {
        // From the year 0 to the year 9999.
        let fits = (-62_167_219_200..253_402_300_800).contains(&(i128::from(NOW.as_second()) + i128::from(days) * 86_400));
        prop_assert_eq!(KeyMaterial::new_authority(EcdsaP256, NOW, days).is_ok(), fits);
    }

    #[test]
    fn a_damaged_certificate_is_refused_or_signs_for_its_own_key(changes in changes()) {
        let material = KeyMaterial { public: damaged(&CA.public, &changes), ..CA.clone() };
        prop_assert_eq!(Validity::of(&material.public).is_err(), material.check() == Err(Error::Certificate));
        if let Ok(client) = Authority::load(&material).and_then(|ca| ca.issue(Subject::ADMIN, EcdsaP256, NOW, 1)) {
            prop_assert_eq!((material.check(), client.check()), (Ok(()), Ok(())));
        }
    }

    #[test]
    fn a_damaged_key_is_the_keys_fault(changes in changes()) {
        let outcome = KeyMaterial { private: damaged(&CA.private, &changes), ..CA.clone() }.check();
        prop_assert!(matches!(outcome, Ok(()) | Err(Error::Key | Error::Mismatch)), "{:?}", outcome);
    }

    #[test]
    fn text_around_the_blocks_and_windows_line_ends_change_nothing(before in "[^-]{0,20}", after in "[^-]{0,20}", end in "\r?\n") {
        let wrap = |text: &str| format!("{before}\n{}{after}", text.replace('\n', &end));
        let material = KeyMaterial { public: wrap(&CA.public), private: wrap(&CA.private) };
        prop_assert_eq!((material.check(), Validity::of(&material.public)), (Ok(()), Validity::of(&CA.public)));
    }

    #[test]
    fn a_certificate_that_is_cut_short_is_refused(end: Index) {
        let cut = CA.public.get(..end.index(CA.public.trim_end().len())).unwrap();
        prop_assert_eq!(Validity::of(cut), Err(Error::Certificate));
    }

    #[test]
    fn a_renewal_changes_only_the_client_certificate(cluster in "[a-z0-9.-]{1,6}", server in r"\PC{0,12}", days in 1..400_i64) {
        let later = Timestamp::from_second(NOW.as_second() + days * DAY).unwrap();
        let issued = kubeconfig::issue(&cluster, &server, &CA, EcdsaP256, NOW).unwrap();
        let renewed = kubeconfig::renew(&issued, &CA, EcdsaP256, later).unwrap();
        prop_assert_eq!(kubeconfig::expiry(&renewed).unwrap().as_second(), later.as_second() + 365 * DAY);
        let [old, mut new] = [issued, renewed].map(|text| quorate_api::yaml::read(&text).unwrap());
        prop_assert_eq!([&new["clusters"][0]["name"], &new["clusters"][0]["cluster"]["server"]], [&cluster, &server]);
        new["users"][0]["user"] = old["users"][0]["user"].clone();
        prop_assert_eq!(new, old);
    }

    #[test]
    fn a_kubeconfig_expires_with_its_earliest_certificate_that_can_be_read(days in prop::collection::vec(0..9_i64, 0..4), junk in ".{0,9}") {
        let user = |days: &i64| {
            let text = if *days == 0 { junk.clone() } else { KeyMaterial::new_authority(EcdsaP256, NOW, *days).unwrap().public };
            json!({"user": {"client-certificate-data": BASE64_STANDARD.encode(text)}})
        };
        let text = json!({"users": days.iter().map(user).collect::<Vec<_>>()}).to_string();
        let earliest = days.iter().filter(|days| **days > 0).min().map(|days| NOW.as_second() + days * DAY);
        prop_assert_eq!(kubeconfig::expiry(&text).map(Timestamp::as_second), earliest);
        prop_assert_eq!(kubeconfig::expiry(&junk), None);
    }
}
