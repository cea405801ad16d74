//! `a2a-mesh chat`, with its lines from a pipe. `tests/deploy` types them at a terminal.

use std::process::Stdio;

use a2a_mesh_harness::*;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use tokio::process::Child;

use crate::alone;
use crate::models::Model;

async fn chat(node: &Node, arguments: &[&str], lines: &str) -> Child {
    let mut command = tokio::process::Command::from(node.command(&[&["chat"], arguments].concat()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().unwrap();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).await.unwrap();
    child
}

/// Its exit code, stdout and stderr.
async fn end_of(mut child: Child) -> (i32, String, String) {
    until("the chat to end", async || child.try_wait().unwrap().is_some()).await;
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[tokio::test]
async fn its_lines_are_one_conversation_that_can_be_taken_up_again() {
    let model = Model::shouting().await;
    let node = alone(&model.config()).await;
    let (code, answers, notes) = end_of(chat(&node, &["model"], "one two\r\n\nthree").await).await;
    assert_eq!((code, &*answers), (0, "ONE TWO\nTHREE\n"));
    let context = notes.trim().strip_prefix("go on with --context ").unwrap();
    end_of(chat(&node, &["model", "--context", context], "four\n").await).await;
    assert_eq!(model.told(), ["one two", "ONE TWO", "three", "THREE", "four"]);

    let (code, _, notes) = end_of(chat(&node, &["nobody"], "a\nb\n").await).await;
    assert_eq!((code, notes.matches("error: ").count()), (1, 1), "{notes}");
}

#[tokio::test]
async fn a_line_answers_the_question_before_it_and_an_interrupt_cancels_the_turn() {
    let agent = MockAgent::start().await;
    let node = alone(&agent.config("mock")).await;
    let child = chat(&node, &["mock"], "book it\nyes\nand a taxi\nthanks\n").await;
    let first = agent.next_turn().await;
    first.set("INPUT_REQUIRED", "May I pay?");
    let second = agent.next_turn().await;
    assert!(second.text() == "yes" && second.message()["taskId"].is_string());
    second.answer("booked");

    let third = agent.next_turn().await;
    assert!(third.message()["taskId"].is_null());
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    let (code, answers, notes) = end_of(child).await;
    assert_eq!((code, &*answers, &*third.state()), (1, "booked\n", "CANCELED"));
    assert_eq!(agent.heard(), ["book it", "yes", "and a taxi"]);
    assert_has(&notes, "input-required: May I pay?");
    assert_has(&notes, "canceled");
}

#[tokio::test]
async fn a_question_that_was_left_open_can_be_answered_by_a_later_chat() {
    let agent = MockAgent::start().await;
    let node = alone(&agent.config("mock")).await;
    let child = chat(&node, &["mock"], "pay\n").await;
    agent.next_turn().await.set("INPUT_REQUIRED", "Sure?");
    let (code, _, notes) = end_of(child).await;
    let task = notes.trim().split_once("go on with --task ").unwrap().1;
    let child = chat(&node, &["mock", "--task", task], "yes\n").await;
    agent.next_turn().await.answer("paid");
    assert_eq!([code, end_of(child).await.0], [2, 0]);
    assert_eq!(output(&node.at("").task(task).await), "paid");
}
