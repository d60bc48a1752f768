//! The command line.

use anyhow::{Result, ensure};
use clap::{ArgAction, Parser, Subcommand, ValueEnum, builder::TypedValueParser};
use std::{path::PathBuf, time::Duration};
use strum::VariantNames;
use tapp_client::clock::duration;
use tapp_planner::status::ActionKind;

/// See what a change to a TApp will do, and drive its rollout. NAME may also be written tapp/NAME.
#[derive(Parser)]
#[command(name = "kubectl-tapp", bin_name = "kubectl tapp", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Print for programs
    #[arg(short, long, global = true, value_name = "FORMAT")]
    pub output: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what applying a manifest would do to each instance
    Plan(Plan),
    /// Follow a rollout; exit 0 once it is complete
    Status(Status),
    /// List the instances
    Get {
        #[arg(value_parser = tapp_name)]
        name: String,
    },
    /// Change a template
    #[command(subcommand)]
    Set(Set),
    /// Make instances follow a template
    Pin {
        #[command(flatten)]
        target: Target,
        template: String,
        /// As in 0 3-5
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Make instances follow the default template again
    Unpin {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Move a pool entry into the default template, and drop its pins
    Promote {
        #[command(flatten)]
        target: Target,
        template: String,
        /// Promote even if that undoes later edits of the default template
        #[arg(long)]
        overwrite: bool,
    },
    /// List the revisions, with what changed in each
    History {
        #[arg(value_parser = tapp_name)]
        name: String,
    },
    /// Go back to an earlier revision
    Undo {
        #[command(flatten)]
        target: Target,
        /// [default: the one before the latest]
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
        /// Go back even if that replaces an unused template that no revision holds
        #[arg(long)]
        overwrite: bool,
    },
    /// Start no more updates
    Pause(Target),
    /// Go on with updates
    Resume(Target),
    /// Restart containers in place, within the budget
    Restart(Restart),
    /// Delete instances' pods, and keep them deleted
    Stop {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Run stopped instances again
    Start {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
    /// Print a completion script for `kubectl-tapp`
    Completion { shell: clap_complete::Shell },
    /// What kubectl calls, through `kubectl_complete-tapp`
    #[command(name = "__complete", hide = true, disable_help_flag = true)]
    Complete {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Set {
    /// Change containers' images
    Image(SetImage),
}

/// The TApp that a command writes to.
#[derive(clap::Args)]
pub struct Target {
    #[arg(value_parser = tapp_name)]
    pub name: String,
    /// Change nothing; `server` also has the server check the change
    #[arg(long, value_enum, num_args = 0..=1, require_equals = true, default_value = "none", default_missing_value = "server")]
    pub dry_run: DryRun,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

#[derive(clap::Args)]
pub struct Plan {
    /// A manifest, or - for standard input
    #[arg(short, long = "filename", required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Plan a server-side apply by this manager [default: the one that owns the most of the manifest, if it applies so]
    #[arg(long, value_name = "NAME")]
    pub field_manager: Option<String>,
    /// Exit with 2 if this would happen to any instance; delete also covers claims that are detached or deleted
    #[arg(long, value_delimiter = ',', value_name = "ACTION", value_parser = clap::builder::PossibleValuesParser::new(&ActionKind::VARIANTS[1..7]).try_map(|name| name.parse::<ActionKind>()))]
    pub fail_on: Vec<ActionKind>,
}

#[derive(clap::Args)]
pub struct Status {
    #[arg(value_parser = tapp_name)]
    pub name: String,
    /// With false, print once
    #[arg(short, long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = true, default_missing_value = "true")]
    pub watch: bool,
    /// Give up after this long, as in 90s or 5m; 0 waits for ever
    #[arg(long, default_value = "0", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct SetImage {
    #[command(flatten)]
    pub target: Target,
    /// CONTAINER may be * for all
    #[arg(required = true, value_name = "CONTAINER=IMAGE", value_parser = assignment)]
    pub images: Vec<(String, String)>,
    /// The pool entry to change, or with --instances to create [default: the default template]
    #[arg(long)]
    pub template: Option<String>,
    /// Change only these, as in 0,3-5, by pinning them to a copy of their template
    #[arg(long, value_name = "IDS")]
    pub instances: Option<String>,
}

#[derive(clap::Args)]
pub struct Restart {
    #[command(flatten)]
    pub target: Target,
    /// Only these, as in 0,3-5
    #[arg(long, value_name = "IDS")]
    pub instances: Option<String>,
    /// Make new pods
    #[arg(long)]
    pub recreate: bool,
}

/// Names become parts of URLs and selectors.
pub fn object_name(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    ensure!(
        text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed),
        "{text:?} is not a name: use a-z, 0-9, - and ."
    );
    Ok(text.into())
}

fn tapp_name(text: &str) -> Result<String> {
    let Some((kind, name)) = text.split_once('/') else { return object_name(text) };
    let resource = kind.split('.').next().unwrap_or(kind).to_ascii_lowercase();
    ensure!(resource == "tapp" || resource == "tapps", "{kind:?} is not a TApp");
    object_name(name)
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (container, image) = text.split_once('=').unwrap_or_default();
    ensure!(
        !container.is_empty() && !image.is_empty() && !image.contains(char::is_whitespace),
        "expected CONTAINER=IMAGE"
    );
    Ok((container.into(), image.into()))
}
