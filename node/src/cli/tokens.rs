//! `tokens`.

use std::process::ExitCode;

use a2a_mesh_admin::TokenEntry;

use super::output::{ago, say_json, table};
use super::{Context, admin_api};

pub(super) async fn run(context: &Context, admin: &admin_api::Args) -> anyhow::Result<ExitCode> {
    let (tokens, unanswered) =
        admin.gather::<TokenEntry>(&context.config, "api/tokens", &()).await?;
    let row = |it: TokenEntry| {
        let never = || format!("not since {:.0}", it.known_since);
        let last_used = it.last_used.map_or_else(never, |time| format!("{} ago", ago(time)));
        let source = it.source.map(|ip| ip.to_string()).unwrap_or_default();
        [it.holder, it.fingerprint, last_used, it.node.unwrap_or_default(), source]
    };
    match context.json {
        true => say_json(&tokens),
        false => {
            table(["HOLDER", "SHA-256", "LAST USED", "AT", "FROM"], tokens.into_iter().map(row))
        }
    }
    unanswered.note("uses");
    Ok(ExitCode::SUCCESS)
}
