//! Certificate authorities that the user brings, and those that the spec asks for.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use quorate_lab::{ControllerOptions, Kind, Management, Object, Options, UserAuthority};
use quorate_test::read_yaml;
use serde_json::{Value, json};

use crate::{create_cluster, create_template, dead_endpoint, spec};

fn openssl(command: &str, input: &str) -> Result<String> {
    let program = std::env::var("OPENSSL").unwrap_or_else(|_| "openssl".to_owned());
    let mut child = Command::new(program)
        .args(command.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "openssl {command}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// A certificate and its key.
fn authority(keygen: &str) -> Result<[String; 2]> {
    let key = openssl(keygen, "")?;
    certified(key, "-x509")
}

fn certified(key: String, options: &str) -> Result<[String; 2]> {
    Ok([openssl(&format!("req -new -key /dev/stdin -subj /O=Example/CN=own -days 30 {options}"), &key)?, key])
}

fn secret(cluster: &str, [certificate, key]: &[String; 2]) -> Value {
    let metadata = json!({"name": format!("{cluster}-ca"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
    json!({"metadata": metadata, "stringData": {"tls.crt": certificate, "tls.key": key}})
}

/// The administrator's certificate in the cluster's kubeconfig.
async fn client_certificate(management: &Management, cluster: &str) -> Result<String> {
    let kubeconfig = management.objects(Kind::SECRET).get(&format!("{cluster}-kubeconfig")).await?;
    let path = management.dir().join("state/issued");
    std::fs::write(&path, kubeconfig.secret("value").unwrap())?;
    openssl("base64 -d -A", read_yaml(&path)?["users"][0]["user"]["client-certificate-data"].text())
}

#[tokio::test]
async fn a_users_authority_is_used_in_any_form_and_never_replaced() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let _controller = management.start_controller(ControllerOptions::default()).await?;
    let (secrets, port) = (management.objects(Kind::SECRET), dead_endpoint().await?);
    create_template(&management, "small").await?;
    let elliptic = json!({"encryptionAlgorithm": "ECDSA-P384", "caCertificateValidityPeriodDays": 400});
    let spec = spec(&json!({"kubeadmConfigSpec": {"clusterConfiguration": elliptic}}));
    let forms = [
        ("pkcs1", "genrsa -traditional 2048", "BEGIN RSA PRIVATE KEY"),
        ("pkcs8", "genpkey -algorithm RSA", "BEGIN PRIVATE KEY"),
        ("sec1", "ecparam -genkey -name prime256v1", "BEGIN EC PRIVATE KEY"),
        ("pkcs8-ec", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384", "BEGIN PRIVATE KEY"),
        ("p521", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521", "BEGIN PRIVATE KEY"),
    ];
    for (name, keygen, header) in forms {
        let own = authority(keygen)?;
        assert!(own[1].contains(header), "{name}");
        let before = secrets.create(secret(name, &own)).await?;
        create_cluster(&management, name, spec.clone(), port).await?.reaches("Settled", "Initializing").await?;
        let trusted = management.dir().join("state/ca.crt");
        std::fs::write(&trusted, &own[0])?;
        let client = client_certificate(&management, name).await?;
        openssl(&format!("verify -purpose sslclient -CAfile {}", trusted.display()), &client)?;
        assert!(openssl("x509 -noout -text", &client)?.contains("P-384"));
        assert_eq!(secrets.get(before.name()).await?, before);
    }

    let generated = secrets.get("sec1-etcd").await?.secret("tls.crt").unwrap();
    assert!(openssl("x509 -noout -text", &generated)?.contains("P-384"));
    let lasts = |days: u32| openssl(&format!("x509 -noout -checkend {}", days * 86_400), &generated).is_ok();
    assert!(lasts(399) && !lasts(401));

    let ([certificate, key], [_, other_key]) = (authority(forms[2].1)?, authority(forms[2].1)?);
    let leaf = certified(key.clone(), "-x509 -config /dev/null -addext basicConstraints=CA:FALSE")?;
    for (name, faulty, fault) in [
        ("leaf", leaf, "the certificate in tls.crt may not sign others"),
        ("mismatch", [certificate.clone(), other_key], "tls.key is not the key of tls.crt"),
        ("corrupt", [certificate.replacen("MII", "AAA", 1), key], "tls.crt is not a PEM certificate"),
        ("keyless", [certificate, "lost".to_owned()], "tls.key is not a PEM private key"),
    ] {
        let before = secrets.create(secret(name, &faulty)).await?;
        let cluster = create_cluster(&management, name, spec.clone(), port).await?;
        cluster
            .says("Settled", "CertificatesNotAvailable", &format!("Secret {name}-ca cannot be used: {fault}"))
            .await?;
        assert_eq!((secrets.get(before.name()).await?, cluster.names(Kind::MACHINE).await?.len()), (before, 0));
    }
    Ok(())
}

#[tokio::test]
async fn openssl_verifies_what_is_issued_under_any_subject_and_key_identifier() -> Result<()> {
    let management = Management::start(Options::default()).await?;
    let _controller = management.start_controller(ControllerOptions::default()).await?;
    let (secrets, port) = (management.objects(Kind::SECRET), dead_endpoint().await?);
    create_template(&management, "small").await?;
    let elliptic = json!({"encryptionAlgorithm": "ECDSA-P256"});
    let spec = spec(&json!({"kubeadmConfigSpec": {"clusterConfiguration": elliptic}}));
    // Returns the client certificate, with its chain, once openssl has verified it with no other CA than `root`.
    let issued = async |name: &str, own: &[String; 2], root: &str| {
        secrets.create(secret(name, own)).await?;
        create_cluster(&management, name, spec.clone(), port).await?.reaches("Settled", "Initializing").await?;
        let client = client_certificate(&management, name).await?;
        let [trusted, chain] = ["root.crt", "chain.crt"].map(|file| management.dir().join("state").join(file));
        std::fs::write(&trusted, root)?;
        std::fs::write(&chain, &client)?;
        let verify = format!("verify -purpose sslclient -CAfile {} -untrusted {}", trusted.display(), chain.display());
        openssl(&verify, &client).with_context(|| name.to_owned())?;
        anyhow::Ok(client)
    };
    let halves = |ca: &UserAuthority| ["tls.crt", "tls.key"].map(|key| ca.secret_data()[key].text().to_owned());

    let subjects = [UserAuthority::REPEATED, UserAuthority::MULTI_VALUED, UserAuthority::NON_ASCII];
    for (name, subject) in ["repeated", "multi-valued", "non-ascii"].into_iter().zip(subjects) {
        let ca = UserAuthority::root(subject)?;
        issued(name, &halves(&ca), ca.certificates()).await?;
    }
    let root = UserAuthority::generate()?;
    let third = root.intermediate("/CN=Policy")?.intermediate(UserAuthority::MIXED)?;
    let chain = issued("chain", &halves(&third), root.certificates()).await?;
    assert_eq!(chain.matches("BEGIN CERTIFICATE").count(), 3);

    let bare = "-x509 -config /dev/null -addext basicConstraints=CA:TRUE -addext subjectKeyIdentifier";
    for (name, options, identifier) in [
        ("own-identifier", format!("{bare}=01:02:03:04"), Some("01:02:03:04")),
        ("no-identifier", format!("{bare}=none"), None),
        ("version-1", "-x509v1 -config /dev/null".to_owned(), None),
    ] {
        let own = certified(openssl("ecparam -genkey -name prime256v1", "")?, &options)?;
        let extension = openssl("x509 -noout -ext authorityKeyIdentifier", &issued(name, &own, &own[0]).await?)?;
        assert_eq!(extension.lines().nth(1).map(str::trim), identifier, "{name}");
    }

    // A rotation of the service-account key, with the old public key first.
    let [old, new] = [openssl("genrsa 2048", "")?, openssl("genrsa 2048", "")?];
    let public = openssl("pkey -pubout", &old)? + &openssl("pkey -pubout", &new)?;
    let mut rotating = secret("rotating", &[public, new]);
    rotating["metadata"]["name"] = "rotating-sa".into();
    secrets.create(rotating).await?;
    let cluster = create_cluster(&management, "rotating", spec.clone(), port).await?;
    cluster.reaches("CertificatesAvailable", "Available").await.map(drop)
}
