//! An admission policy's refusal never shows a value that we sent.
