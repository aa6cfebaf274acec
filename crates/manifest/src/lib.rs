//! Users' manifests: reads them as kubectl would, and converts them with the least change to their text. No I/O.
//!
//! [`convert()`] changes trees, and then edits the text until it reads as those trees.

mod convert;
mod edit;
mod emit;
mod helm;
mod node;
mod parse;
mod variables;

use std::fmt;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use serde_json::Value;

use self::node::Node;
use self::parse::Document;

pub const MAX_BYTES: usize = 16 << 20;

/// An error or a warning about one line of a manifest. It never quotes a value, which may be a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Remark {
    pub line: usize,
    pub text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.line, self.text)
    }
}

impl Remark {
    fn new(line: usize, text: impl Into<String>) -> Remark {
        Remark { line, text: text.into() }
    }
}

pub struct Manifest {
    text: String,
    /// The encoding that the file's byte order mark names, if it has one.
    marked: Option<&'static Encoding>,
    documents: Vec<Document>,
}

pub struct Converted {
    pub text: String,
    /// How many objects were changed.
    pub count: usize,
    pub warnings: Vec<Remark>,
}

/// A Kubernetes object in a manifest.
pub struct Object<'a>(&'a Node);

/// Turns KubeadmControlPlanes and their templates into Quorate's kinds, and the references to them likewise. A
/// ClusterClass finds its template in any of the manifests. Gives each manifest's new text, or all of its faults.
pub fn convert(manifests: &[&Manifest]) -> Vec<Result<Converted, Vec<Remark>>> {
    let file = |manifest: &&Manifest| convert::File {
        roots: manifest.documents.iter().map(|document| document.root.clone()).collect(),
        report: convert::Report::default(),
    };
    let mut files: Vec<_> = manifests.iter().map(file).collect();
    convert::files(&mut files);
    manifests.iter().zip(files).map(|(manifest, file)| manifest.edited(file)).collect()
}

fn in_order(mut remarks: Vec<Remark>) -> Vec<Remark> {
    remarks.sort_by_key(|remark| remark.line);
    remarks.dedup();
    remarks
}

impl Manifest {
    /// Parses YAML or JSON, in UTF-8 or, after a byte order mark, UTF-16. Fails on more than [`MAX_BYTES`].
    pub fn read(bytes: &[u8]) -> Result<Manifest, Remark> {
        if bytes.len() > MAX_BYTES {
            return Err(Remark::new(1, "the file is over 16 MiB: split it"));
        }
        let (text, _, is_damaged) = UTF_8.decode(bytes);
        if let Some(at) = text.find(|c| c == '\0' || (is_damaged && c == char::REPLACEMENT_CHARACTER)) {
            let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            return Err(Remark::new(line, "this is not UTF-8, or UTF-16 with a byte order mark: save it as UTF-8"));
        }
        let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
        let documents = parse::documents(&text).map_err(|fault| helm::find(&text).unwrap_or(fault))?;
        if documents.iter().any(|document| document.root.has_map_as_key())
            && let Some(advice) = helm::find(&text)
        {
            return Err(advice);
        }
        Ok(Manifest { documents, text: text.into_owned(), marked })
    }

    /// The manifest's objects in order, with each `List` replaced by its items.
    pub fn objects(&self) -> Vec<Object<'_>> {
        self.documents.iter().flat_map(|document| document.root.objects()).map(Object).collect()
    }

    fn edited(&self, convert::File { roots, mut report }: convert::File) -> Result<Converted, Vec<Remark>> {
        if !report.faults.is_empty() {
            return Err(in_order(report.faults));
        }
        let mut edits = Vec::new();
        for (document, wanted) in self.documents.iter().zip(&roots) {
            if *wanted != document.root {
                edits.extend(edit::to_read_as(&self.text, document, wanted, &mut report.warnings));
            }
        }
        let text = edit::apply(&self.text, 0, &edits);
        Ok(Converted { text, count: report.count, warnings: in_order(report.warnings) })
    }

    /// `text` in this manifest's own encoding.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let Some(encoding) = self.marked else { return text.into() };
        let text = format!("\u{feff}{text}");
        let order = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        if encoding == UTF_8 { text.into() } else { text.encode_utf16().flat_map(order).collect() }
    }
}

impl Object<'_> {
    pub fn line(&self) -> usize {
        self.0.line
    }

    /// The text at a path such as `metadata.name`. A null is no text.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.0.at(path).filter(|node| !node.is_null())?.text()
    }

    /// The line of the first `${VARIABLE}` in the value at `path`.
    pub fn variable(&self, path: &str) -> Option<usize> {
        self.0.at(path).filter(|node| node.text().is_some_and(variables::is_in)).map(|node| node.line)
    }

    pub fn value(&self) -> Result<Value, Remark> {
        self.0.ensure_unambiguous()?;
        emit::value(self.0)
    }

    /// As [`Object::value`], with a KubeadmControlPlane in its v1beta2 form, and without what a server added.
    pub fn current_value(&self) -> Result<Value, Remark> {
        emit::value(&convert::to_current(self.0, &mut Vec::new())?)
    }
}
