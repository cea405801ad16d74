//! What a `command` agent's program can reach.

use a2a_mesh_harness::*;

use crate::node;

#[tokio::test]
async fn a_program_reaches_nothing_of_the_nodes_and_the_rest_of_the_machine_is_usable() {
    let node = prying::furnish(node("confining")).started().await;
    prying::assert_confined(&node).await;
    assert_has(node.run(&["doctor"]).await.stdout, "it can be run, confined by");
}

#[tokio::test]
async fn a_program_has_a_home_where_the_users_is_the_data_folder() {
    let mut node = node("packaged").with(&prying::shell("sh"));
    node.environment = vec![("HOME", node.path("data").display().to_string())];
    node.start().await;
    node.at("").ask("echo kept >~/.cache").await;
    assert_eq!(output(&node.at("").ask("cat ~/.cache; ls -A ~").await), "kept\n.cache\n");

    node.set(&(prying::shell("sh") + "working_dir = 'data'"));
    assert_has(node.run(&["check"]).await.stderr, "confine = false");
}
