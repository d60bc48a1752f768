//! Printing. Text from the cluster or a file is never let through as terminal control codes.

use crate::args::Format;
use anyhow::Result;
use serde::Serialize;
use std::io::{self, Write};

pub fn plain(text: &str) -> String {
    text.chars()
        .flat_map(|c| {
            c.is_control().then(|| c.escape_default()).into_iter().flatten().chain((!c.is_control()).then_some(c))
        })
        .collect()
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", plain(text))?)
}

pub fn complain(text: &str) {
    text.lines().for_each(|line| _ = writeln!(io::stderr(), "{}", plain(line)));
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = tabwriter::TabWriter::new(Vec::new()).padding(2);
    for row in [header.map(String::from)].into_iter().chain(rows) {
        writeln!(table, "{}", row.map(|cell| plain(&cell)).join("\t"))?;
    }
    let text = String::from_utf8(table.into_inner()?)?;
    Ok(io::stdout().write_all(text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect::<String>().as_bytes())?)
}

pub fn structured(format: Format, value: &impl Serialize) -> Result<()> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(value)? + "\n",
        Format::Yaml => serde_saphyr::to_string(value)?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// For an error that says what the user could have named instead.
pub fn choices(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 30;
    let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match names.len() {
        0 => "there are none".into(),
        count if count > MOST => format!("there are {} and {} more", names[..MOST].join(", "), count - MOST),
        1 => format!("there is {}", names[0]),
        _ => format!("there are {}", names.join(", ")),
    }
}
