//! Tests that need root: real networks in namespaces, and a disk that fills up.
#![cfg(test)]

mod disk;
mod lab;
mod lan;

use a2a_mesh_harness::Node;

const ECHO: &str = "[[agents]]\nname = 'echo'\nkind = 'echo'\n";

fn node(name: &str) -> Node {
    Node::new(env!("CARGO_BIN_EXE_a2a-mesh"), name)
}
