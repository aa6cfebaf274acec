//! `quorate convert`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use quorate_api::text;
use quorate_manifest::{Converted, Manifest};
use serde_json::{Value, json};

use crate::file::File;
use crate::flags::Flags;
use crate::output::{self, Format};

const EXAMPLES: &str = "\
It needs no cluster. For one that runs already, see `quorate adopt`: to apply the result and prune the old object
would delete its Machines.

Examples:
  quorate convert -f cluster.yaml >quorate.yaml
  quorate convert --in-place -f clusters/*.yaml
  clusterctl generate cluster demo | quorate convert -f - | kubectl apply -f -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// YAML or JSON manifests, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Write each file back, if all of them can be converted
    #[arg(long, conflicts_with = "output")]
    in_place: bool,
    #[command(flatten)]
    flags: Flags,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut results = Vec::new();
    for path in &options.files {
        let file = File::read(path)?;
        ensure!(file.path.is_some() || !options.in_place, "--in-place cannot write to standard input: leave it out");
        let converted = file.manifest.convert().map_err(|fault| file.error(&fault))?;
        results.push((file, converted));
    }
    if !options.in_place {
        output::print(joined(&results, options.flags.output)?.as_bytes())?;
    }
    for (file, Converted { text, count, warnings }) in &results {
        for warning in warnings {
            output::tell(&format!("warning: {}", file.error(warning)));
        }
        match file.path.as_deref().filter(|_| options.in_place) {
            _ if *count == 0 => output::tell(&format!("{}: nothing to convert", file.name())),
            Some(path) => {
                replace(path, &file.manifest.encode(text))
                    .with_context(|| format!("{} cannot be written", file.name()))?;
                output::tell(&format!("{}: {} converted", file.name(), text::count(*count, "object")));
            }
            None => {}
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn joined(results: &[(File, Converted)], format: Format) -> Result<String> {
    let is_json = |text: &str| text.trim_start().starts_with('{');
    if format == Format::Json {
        let mut all = Vec::new();
        for (file, converted) in results {
            all.extend(objects(file, &converted.text)?);
        }
        let whole = if all.len() == 1 { all.pop() } else { None };
        return format.encode(&whole.unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "List", "items": all})));
    }
    let mut parts = Vec::new();
    for (file, Converted { text, .. }) in results {
        if is_json(text) && (format == Format::Yaml || results.len() > 1) {
            objects(file, text)?.iter().try_for_each(|object| Format::Yaml.encode(object).map(|it| parts.push(it)))?;
        } else {
            parts.push(text.clone());
        }
    }
    let next = |all: String, part: String| format!("{all}{}---\n{part}", if all.ends_with('\n') { "" } else { "\n" });
    Ok(parts.into_iter().reduce(next).unwrap_or_default())
}

fn objects(file: &File, text: &str) -> Result<Vec<Value>> {
    let values = Manifest::read(text.as_bytes())
        .and_then(|it| it.objects().iter().map(quorate_manifest::Object::value).collect());
    values.map_err(|fault| file.error(&fault))
}

/// A reader sees the old file or the new, never a part. A link stays a link.
fn replace(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(content)?;
    new.as_file().set_permissions(path.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    Ok(new.persist(&path).map(drop)?)
}
