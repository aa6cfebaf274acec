//! Turns cloud-init data into a shell script: its `bootcmd`, `write_files` and `runcmd`, in that order.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::Object;

/// What the data's Jinja expressions may ask for.
pub(super) struct Metadata<'a> {
    pub hostname: &'a str,
    pub address: &'a str,
    pub provider_id: &'a str,
}

pub(super) fn script(data: &str, metadata: &Metadata) -> Result<String> {
    ensure!(
        data.lines().take(2).any(|line| line == "#cloud-config"),
        "the bootstrap data is not cloud-config; leave the KubeadmConfig's format unset"
    );
    let data = if data.starts_with("## template: jinja") { render(data, metadata) } else { data.into() };
    // The parser's message would quote the data, which holds keys.
    let config: Value = serde_saphyr::from_str(&data).ok().context("the bootstrap data is not valid YAML")?;
    let commands = |key: &str| config[key].items().iter().map(command).collect::<Vec<_>>().join("\n");

    // As in cloud-init, a command that fails does not stop the next, and `exit` ends only its own list.
    let mut script = format!("sh -c {}\n", quote(&commands("bootcmd")));
    for file in config["write_files"].items() {
        write_file(&mut script, file)?;
    }
    writeln!(script, "sh -c {}", quote(&commands("runcmd")))?;
    Ok(script)
}

fn write_file(script: &mut String, file: &Value) -> Result<()> {
    let decode = match file["encoding"].text() {
        "" => "",
        "base64" => " | base64 -d",
        "gzip" => " | gunzip",
        "gzip+base64" => " | base64 -d | gunzip",
        other => bail!("{} has the encoding {other:?}; use base64, gzip or gzip+base64", file["path"]),
    };
    let (path, content) = (quote(file["path"].text()), BASE64_STANDARD.encode(file["content"].text()));
    let redirect = if file["append"] == true { ">>" } else { ">" };
    writeln!(script, "mkdir -p \"$(dirname {path})\"")?;
    writeln!(script, "echo {content} | base64 -d{decode} {redirect}{path}")?;
    writeln!(script, "chmod {} {path}", quote(file["permissions"].as_str().unwrap_or("0644")))?;
    if let Some(owner) = file["owner"].as_str() {
        writeln!(script, "chown {} {path}", quote(owner))?;
    }
    Ok(())
}

fn command(entry: &Value) -> String {
    let words = || entry.items().iter().map(|word| quote(word.text())).collect::<Vec<_>>().join(" ");
    entry.as_str().map_or_else(words, String::from)
}

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Fills in the plain variables that it knows, and leaves every other expression as it is.
fn render(data: &str, metadata: &Metadata) -> String {
    let mut pieces = data.split("{{");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let filled = piece.split_once("}}").and_then(|(variable, rest)| {
            let value = match variable.trim().trim_start_matches("ds.meta_data.").trim_start_matches("v1.") {
                "hostname" | "local_hostname" => metadata.hostname,
                "local_ipv4" => metadata.address,
                "provider_id" => metadata.provider_id,
                _ => return None,
            };
            Some([value, rest])
        });
        text.extend(filled.unwrap_or(["{{", piece]));
    }
    text
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;

    use super::*;

    const METADATA: Metadata = Metadata { hostname: "m1", address: "10.88.0.2", provider_id: "lab://default/m1" };

    #[test]
    fn the_script_writes_the_files_between_the_two_lists_of_commands() {
        let data = r#"## template: jinja
#cloud-config
write_files:
-   path: new/it's
    permissions: '0640'
    content: |
      {{ ds.meta_data.local_hostname }} {{v1.local_ipv4}} {{ .Other }} $HOME
-   path: order
    encoding: "base64"
    append: true
    content: |
      ZmlsZQo=
bootcmd:
  - "echo boot >order; exit 1"
runcmd:
  - "false"
  - 'echo run >>order'
  - [touch, two words]
"#;
        let folder = tempfile::tempdir().unwrap();
        let script = script(data, &METADATA).unwrap();
        assert!(Command::new("bash").args(["-c", &script]).current_dir(&folder).status().unwrap().success());

        let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!(read("new/it's"), "m1 10.88.0.2 {{ .Other }} $HOME\n");
        assert_eq!(folder.path().join("new/it's").metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(read("order"), "boot\nfile\nrun\n");
        assert_eq!(read("two words"), "");
    }

    #[test]
    fn other_data_is_refused_without_being_quoted() {
        let refusal = |data| format!("{:#}", script(data, &METADATA).unwrap_err());
        assert!(refusal(r#"{"ignition": {}}"#).contains("not cloud-config"));
        assert_eq!(refusal("#cloud-config\nkey: [SECRET"), "the bootstrap data is not valid YAML");
    }
}
