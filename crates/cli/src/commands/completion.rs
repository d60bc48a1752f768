//! Shell completion: a script for `kubectl-tapp`, and answers for kubectl's own completion of `kubectl tapp`.

use crate::{
    args::{Args, Options},
    cluster::Cluster,
    output,
};
use anyhow::Result;
use clap::CommandFactory;
use std::io::Write;

pub fn script(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "kubectl-tapp", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

/// The last word is the one being typed.
pub async fn for_kubectl(words: &[String]) -> Result<()> {
    let (typed, earlier) = words.split_last().map_or(("", &[][..]), |(typed, earlier)| (typed, earlier));
    let mut root = Args::command();
    root.build();
    let command = earlier.iter().fold(&root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let value_of =
        |flags: &[&str]| earlier.windows(2).find(|pair| flags.contains(&pair[0].as_str())).map(|pair| pair[1].clone());
    let candidates: Vec<String> = if typed.starts_with('-') {
        command.get_arguments().filter_map(|argument| Some(format!("--{}", argument.get_long()?))).collect()
    } else if command.has_subcommands() {
        command
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .map(|command| command.get_name().into())
            .collect()
    } else if command.get_positionals().any(|argument| argument.get_id() == "name") {
        let options = Options {
            namespace: value_of(&["-n", "--namespace"]),
            context: value_of(&["--context"]),
            ..Options::default()
        };
        let names = async { Cluster::connect(&options).await?.tapp_names().await }.await.unwrap_or_default();
        if names.iter().any(|name| earlier.contains(name)) { Vec::new() } else { names }
    } else {
        // Tells kubectl to offer files.
        return output::line(":0");
    };
    candidates
        .iter()
        .filter(|candidate| candidate.starts_with(typed))
        .try_for_each(|candidate| output::line(candidate))?;
    output::line(":4")
}
