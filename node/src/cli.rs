//! The command line.

mod admin_api;
mod audit;
mod backup;
mod bench;
mod connect;
mod demo;
mod doctor;
mod import;
mod inspect;
mod mcp;
mod members;
mod output;
mod plugin_flags;
mod probe;
mod route;
mod run;
mod send;
mod store;
mod tasks;
mod tokens;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

pub(crate) use self::output::note;
use self::output::say;
use crate::config::Config;

/// Joins machines into one mesh for AI agents that speak A2A.
#[derive(Parser)]
#[command(name = "a2a-mesh", version)]
#[command(
    after_help = "The client's exit codes: 0 completed, 1 error or failed task, 2 waiting for input, 3 timed out."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Taken for the sake of openclaw-a2a-gateway's scripts. There is no colour to turn off.
    #[arg(long, alias = "noColor", global = true, hide = true)]
    no_color: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node. With no config file it serves an echo agent on loopback
    Run(run::Args),
    /// Run a local mesh of three nodes, with sample agents and traffic
    Demo(demo::Args),
    /// Print a new mesh secret, or a token
    Secret,
    /// Print a token with which a node, or a fleet of them, can join the mesh
    Invite(members::InviteArgs),
    /// List the invites that are still open
    Invites(admin_api::Args),
    /// Set the agent names that an invited node may offer
    Grant(members::GrantArgs),
    /// List the agent names that each invited node may offer
    Grants(admin_api::Args),
    /// Shut an invited node out of the mesh
    Revoke(members::NodeArgs),
    /// Retire a node that is gone for good, a core node included
    Forget(members::NodeArgs),
    /// Take a running node out of service. It finishes the turns that it has
    Drain(members::NodeArgs),
    /// Put a drained node back in service
    Resume(members::NodeArgs),
    /// Check a config file and the secrets that it names
    Check,
    /// Check each thing that a node needs, and say how to mend what fails
    Doctor(doctor::Args),
    /// List the nodes of the mesh
    Nodes(admin_api::Args),
    /// List the agents of the mesh, or find one by what it does
    Agents(inspect::AgentsArgs),
    /// Find, show or cancel tasks anywhere in the mesh
    Tasks(tasks::Args),
    /// Read the audit logs of all nodes
    Audit(audit::Args),
    /// Show when each token was last used
    Tokens(admin_api::Args),
    /// Show where a message would go, and send nothing
    Route(route::Args),
    /// Send a message and print the answer
    Send(send::SendArgs),
    /// Send a message and print the answer as it comes
    Stream(send::StreamArgs),
    /// Hold a conversation with an agent
    Chat(send::ChatArgs),
    /// Show a task
    Status(send::StatusArgs),
    /// Cancel a task
    Cancel(send::TaskArgs),
    /// Show an Agent Card
    Card(probe::Args),
    /// Check that an agent answers on each of its transports
    Health(probe::HealthArgs),
    /// Look for A2A agents by DNS-SD
    Discover(members::DiscoverArgs),
    /// Send a message and show where its time goes
    Trace(send::MessageArgs),
    /// Measure an agent under load
    Bench(bench::Args),
    /// Serve the node's MCP tools on stdin and stdout
    Mcp(connect::Connection),
    /// Make a config from that of openclaw-a2a-gateway, and take over its tasks
    Import(import::Args),
    /// Copy a node's key and tasks to one file. The node may be running
    Backup(backup::BackupArgs),
    /// Fill an empty data folder from a backup
    Restore(backup::RestoreArgs),
    /// Work on a node's store
    #[command(subcommand)]
    Store(store::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// What every command but `run` and `demo` starts from.
struct Context {
    config: Config,
    json: bool,
}

/// `--config` goes before or after any command. It is no global argument, because after `bench`
/// its short form may also mean the concurrency.
fn command_line() -> clap::Command {
    let config = Arg::new("config")
        .long("config")
        .value_name("FILE")
        .value_parser(clap::value_parser!(PathBuf))
        .help_heading(None)
        .help("The node's config file. The other commands find the node by it");
    let outer = config.clone().short('c').env("A2A_MESH_CONFIG");
    Cli::command().arg(outer).mut_subcommands(|command| {
        let short = (command.get_name() != "bench").then_some('c');
        let config = config.clone().short(short);
        command.mut_subcommands(|inner| inner.arg(config.clone())).arg(config)
    })
}

/// Also returns the config file.
fn parse() -> Result<(Cli, Option<PathBuf>), clap::Error> {
    let matches = command_line().try_get_matches()?;
    let cli = Cli::from_arg_matches(&matches)?;
    let levels = std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1));
    let given = levels.filter_map(|level| level.get_one("config")).last().cloned();
    let short = if let Command::Bench(args) = &cli.command { args.config() } else { None };
    Ok((cli, short.or(given)))
}

pub(crate) async fn main() -> anyhow::Result<ExitCode> {
    let (Cli { command, json, .. }, path) = match parse() {
        Ok(cli) => cli,
        Err(error) => {
            error.print()?;
            // clap would exit with 2, which here means that a task waits for input.
            return Ok(if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
    };
    let context = || anyhow::Ok(Context { config: Config::load(path.as_deref())?, json });
    match command {
        Command::Run(args) => run::run(path.as_deref(), args).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Secret => {
            say(hex::encode(rand::random::<[u8; 32]>()));
            Ok(ExitCode::SUCCESS)
        }
        Command::Invite(args) => members::invite(&context()?, args).await,
        Command::Grant(args) => members::grant(&context()?, args).await,
        Command::Revoke(args) => members::revoke(&context()?, args).await,
        Command::Forget(args) => members::forget(&context()?, args).await,
        Command::Drain(args) => members::drain(&context()?, args, true).await,
        Command::Resume(args) => members::drain(&context()?, args, false).await,
        Command::Invites(args) => members::invites(&context()?, &args).await,
        Command::Grants(args) => members::grants(&context()?, &args).await,
        Command::Tokens(args) => tokens::run(&context()?, &args).await,
        Command::Discover(args) => members::discover(&context()?, args).await,
        Command::Check => inspect::check(path.as_deref(), json),
        Command::Nodes(args) => inspect::nodes(&context()?, &args).await,
        Command::Agents(args) => inspect::agents(&context()?, &args).await,
        Command::Route(args) => route::run(&context()?, args).await,
        Command::Send(args) => send::send(&context()?, args).await,
        Command::Stream(args) => send::stream(&context()?, args).await,
        Command::Chat(args) => send::chat(&context()?, args).await,
        Command::Status(args) => send::status(&context()?, args).await,
        Command::Cancel(args) => send::cancel(&context()?, args).await,
        Command::Card(args) => probe::card(&context()?, args).await,
        Command::Health(args) => probe::health(&context()?, args).await,
        Command::Trace(args) => trace::run(&context()?, args).await,
        Command::Bench(args) => bench::run(&context()?, args).await,
        Command::Doctor(args) => doctor::run(path.as_deref(), json, args).await,
        Command::Tasks(args) => tasks::run(&context()?, args).await,
        Command::Audit(args) => audit::run(&context()?, args).await,
        Command::Mcp(connection) => mcp::run(&context()?.config, &connection).await,
        Command::Import(args) => import::run(args, json).await,
        Command::Backup(args) => backup::backup(&context()?.config, &args),
        Command::Restore(args) => backup::restore(&context()?.config, &args),
        Command::Store(command) => store::run(&context()?, command).await,
        Command::Completions { shell } => {
            // With a hyphen in the name, clap's script for bash completes nothing after a subcommand.
            let name = if shell == clap_complete::Shell::Bash { "a2amesh" } else { "a2a-mesh" };
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command_line(), name, &mut script);
            output::put(&String::from_utf8_lossy(&script).replace(name, "a2a-mesh"));
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_commands_flags_fit_together() {
        super::command_line().debug_assert();
    }
}
