//! Systems that offer a node fewer means to confine a program.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use a2a_mesh_harness::lab::{Daemon, sh};
use a2a_mesh_harness::*;

use crate::node;

/// Makes the system calls whose numbers it is given fail, as a container's or a service's filter does.
const WITHOUT: &str = r#"
import ctypes, os, platform, struct, sys
numbers = {"unshare": {"x86_64": 272, "aarch64": 97}[platform.machine()], "landlock": 444}
rules = [(0x20, 0, 0, 0)]
for name in sys.argv[1].split(","):
    rules += [(0x15, 0, 1, numbers[name]), (6, 0, 0, 0x50000 + 38)]
rules.append((6, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
assert ctypes.CDLL(None).prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.execvp(sys.argv[2], sys.argv[2:])
"#;

fn without(calls: &str) -> Node {
    let mut node = node("restricted");
    node.launcher = ["python3", "-c", WITHOUT, calls].map(Into::into).into();
    node
}

#[tokio::test]
async fn either_means_is_enough() {
    for (missing, means) in [("unshare", "Landlock"), ("landlock", "user namespaces")] {
        let node = prying::furnish(without(missing)).started().await;
        assert_has(node.run(&["doctor"]).await.stdout, &format!("confined by {means}"));
        prying::assert_confined(&node).await;
    }
}

#[tokio::test]
async fn with_neither_the_agent_is_refused_and_the_demo_still_runs() {
    let mut node = without("unshare,landlock").with(&prying::shell("sh"));
    for command in ["check", "run"] {
        let ran = node.run(&[command]).await;
        assert_eq!(ran.code, 1);
        assert_has(ran.stderr, "set confine = false");
    }
    node.set(&(prying::shell("sh") + "confine = false"));
    node.start().await;
    assert_eq!(output(&node.at("").ask("printf hi").await), "hi");

    let mut demo = node.command(&["demo", "--port", &ports(24).to_string()]);
    let mut demo = Daemon(demo.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(demo.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("ANY CLIENT REACHES ANY AGENT")));
    sh(&format!("kill {}", demo.0.id()));
    assert!(demo.0.wait().unwrap().success());
}

#[tokio::test]
async fn read_only_folders_that_a_program_leaves_are_deleted() {
    let mut node = node("plain").with(&(prying::shell("sh") + "confine = false"));
    // Without these, root is bound by modes as any user is.
    node.launcher =
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"].map(Into::into).into();
    node.start().await;
    let script = "cd $A2A_MESH_INPUT_DIR; mkdir -p a/b; touch a/b/file; chmod 0 a/b; chmod 500 a";
    assert_eq!(state(&node.at("").ask(script).await), "COMPLETED");
    assert_eq!(std::fs::read_dir(node.path("data/work")).unwrap().count(), 0);
}
