//! What a TApp asks for: its validated spec, its revisions and its claim templates.

mod claim;
mod managed_fields;
mod revision;
mod selector;
mod settings;
mod stored_revision;
mod tapp;
mod validated;

pub use {
    claim::*, managed_fields::*, revision::*, selector::*, settings::*, stored_revision::*, tapp::*, validated::*,
};
