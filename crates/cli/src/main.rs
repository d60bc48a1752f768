//! `kubectl tapp`: see what a change will do, and drive a rollout.

mod args;
mod cluster;
mod commands;
mod manifests;
mod output;

use args::{Args, Command, Set};
use clap::Parser;
use cluster::Cluster;
use commands::*;
use std::{io, process::ExitCode};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = match Args::try_parse() {
        Ok(args) => args,
        // Not clap's 2, which is what `plan --fail-on` exits with.
        Err(error) => return (error.print(), ExitCode::from(u8::from(error.use_stderr()))).1,
    };
    match run(args).await {
        Ok(code) => code,
        // Whoever closed the pipe has read all that they want. As after SIGPIPE, that is not success.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            141.into()
        }
        Err(error) => {
            output::complain(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Args { command, options }: Args) -> anyhow::Result<ExitCode> {
    let cluster = || Cluster::connect(&options);
    match command {
        Command::Plan(plan) => return plan::run(&options, plan).await,
        Command::Status(status) => return status::run(&cluster().await?, status).await,
        Command::Get { name } => get::run(&cluster().await?, &name).await,
        Command::History { name } => history::show(&cluster().await?, &name).await,
        Command::Undo { target, to_revision, overwrite } => {
            undo::run(&cluster().await?, &target, to_revision, overwrite).await
        }
        Command::Set(Set::Image(set)) => set_image::run(&cluster().await?, &set).await,
        Command::Pin { target, template, ids } => pins::pin(&cluster().await?, &target, &template, &ids).await,
        Command::Unpin { target, ids } => pins::unpin(&cluster().await?, &target, &ids).await,
        Command::Promote { target, template, overwrite } => {
            promote::run(&cluster().await?, &target, &template, overwrite).await
        }
        Command::Pause(target) => switches::pause(&cluster().await?, &target, true).await,
        Command::Resume(target) => switches::pause(&cluster().await?, &target, false).await,
        Command::Stop { target, ids } => switches::stop(&cluster().await?, &target, &ids, true).await,
        Command::Start { target, ids } => switches::stop(&cluster().await?, &target, &ids, false).await,
        Command::Restart(restart) => restart::run(&cluster().await?, &restart).await,
        Command::Completion { shell } => completion::script(shell),
        Command::Complete { words } => completion::for_kubectl(&words).await,
    }
    .map(|()| ExitCode::SUCCESS)
}
