//! A manifest from a file, or from standard input.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use quorate_manifest::{MAX_BYTES, Manifest, Remark};

pub struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub manifest: Manifest,
}

impl File {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Result<File> {
        let path = Some(path).filter(|path| *path != Path::new("-"));
        let mut bytes = Vec::new();
        let mut fill = |source: &mut dyn Read| source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
        let read = match path {
            Some(path) => std::fs::File::open(path).and_then(|mut file| fill(&mut file)),
            None => fill(&mut std::io::stdin()),
        };
        read.with_context(|| format!("-f {}: name a YAML or JSON file, or - for standard input", name(path)))?;
        let manifest = Manifest::read(&bytes).map_err(|fault| anyhow!("{}:{fault}", name(path)))?;
        Ok(File { path: path.map(Path::to_owned), manifest })
    }

    pub fn name(&self) -> String {
        name(self.path.as_deref())
    }

    /// `file:line: text`
    pub fn error(&self, remark: &Remark) -> anyhow::Error {
        anyhow!("{}:{remark}", self.name())
    }
}

fn name(path: Option<&Path>) -> String {
    path.map_or("<stdin>".to_owned(), |path| path.display().to_string())
}
