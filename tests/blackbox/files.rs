//! Files, inline and by URL.

use a2a_mesh_harness::*;
use axum::response::{IntoResponse, Redirect};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::{ECHO, alone, pair, with};

const COPY: &str = r#"cd "$A2A_MESH_INPUT_DIR"; ls; cp ./* "$A2A_MESH_OUTPUT_DIR""#;

fn file(name: &str, media_type: &str, content: &[u8]) -> Value {
    json!({ "raw": STANDARD.encode(content), "filename": name, "mediaType": media_type })
}

fn sending(parts: Value) -> Value {
    with(message(""), "parts", parts)
}

fn files_of(task: &Value) -> Vec<Value> {
    let parts =
        task["artifacts"].as_array().unwrap().iter().flat_map(|it| it["parts"].as_array().unwrap());
    parts.filter(|part| part.get("text").is_none()).cloned().collect()
}

#[tokio::test]
async fn files_up_to_the_limit_cross_a_hop_intact() {
    let (home, worker) = pair("", &command_agent("copy", COPY), "copy").await;
    let noise = |length: u32| {
        (0..length).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect::<Vec<_>>()
    };
    let documents = vec![
        file("notes.md", "text/markdown", b"# Notes\r\n"),
        file("report.pdf", "application/pdf", &noise(2_000_000)),
    ];
    for files in [documents, vec![file("full.bin", "application/octet-stream", &noise(10 << 20))]] {
        assert!(files_of(&home.agent("copy").send(sending(json!(files))).await) == files);
    }
    assert_eq!(std::fs::read_dir(worker.path("data/work")).unwrap().count(), 0);

    let over = json!({ "message": sending(json!([file("over.bin", "", &noise((10 << 20) + 1))])) });
    let refused = home.agent("copy").rpc("SendMessage", over).await;
    assert_eq!(refused.status, 413);
    assert_has(refused.text, "limits.max_file_size");
}

#[tokio::test]
async fn a_files_name_cannot_lead_out_of_its_folder() {
    let leak =
        command_agent("leak", r#"ln -s "$PWD/node.toml" "$PWD" "$A2A_MESH_OUTPUT_DIR"; echo done"#);
    let node = alone(&format!("{}{leak}", command_agent("copy", COPY))).await;
    let files =
        ["../../../a", "/etc/a", "..", "-rf", "C:\\x\\b\n"].map(|name| file(name, "", b"x"));
    assert_eq!(output(&node.at("").send(sending(json!(files))).await), "2-a\na\nb_\nfile\nrf\n");
    assert!(files_of(&node.agent("leak").ask("").await).is_empty());
}

#[tokio::test]
async fn a_file_by_url_is_fetched_through_the_guard_and_within_the_limit() {
    let forbidden = Server::start(|_| "secret").await;
    let target = forbidden.url();
    let host = Server::start(move |request| match &*request.path {
        "/moved" => Redirect::to("/a.txt").into_response(),
        "/away" => Redirect::to(&target).into_response(),
        "/big" => "x".repeat(2000).into_response(),
        _ => "content".into_response(),
    })
    .await;
    let agents = command_agent("cat", r#"cat "$A2A_MESH_INPUT_DIR"/*"#)
        + &command_agent("big", r#"seq 1000 > "$A2A_MESH_OUTPUT_DIR/n""#);
    let node =
        alone(&format!("outbound.files = ['localhost']\nlimits.max_file_size = '1KB'\n{agents}"))
            .await;
    let fetch = async |path: &str| {
        node.at("")
            .send(sending(json!([{ "url": format!("http://localhost:{}/{path}", host.port) }])))
            .await
    };
    assert_eq!(output(&fetch("moved").await), "content");
    assert_has(reason(&fetch("away").await), "not allowed by outbound.files");
    assert_has(reason(&fetch("big").await), "limits.max_file_size");
    assert_has(reason(&node.agent("big").ask("").await), "limits.max_file_size");
    let direct = json!({ "message": sending(json!([{ "url": forbidden.url() }])) });
    assert_has(node.at("").error("SendMessage", direct).await.1, "outbound.files");
    assert!(forbidden.received().is_empty());
}

#[tokio::test]
async fn links_to_files_in_a_commands_text_become_file_parts() {
    let node = alone(&command_agent(
        "links",
        "echo 'See [it](https://example.com/q3.pdf) or https://example.com/.'",
    ))
    .await;
    let link = json!({ "url": "https://example.com/q3.pdf", "filename": "q3.pdf", "mediaType": "application/pdf" });
    assert_eq!(files_of(&node.at("").ask("").await), [link]);
}

#[tokio::test]
async fn a_file_of_any_type_passes_by_default() {
    let (home, _worker) = pair("", ECHO, "echo").await;
    let named = ["a.sql", "a.go", "a.patch", "a.jsonl", "Makefile"].map(|it| file(it, "", b"x"));
    let files = [&named[..], &[file("a", "application/x-parquet", b"x")]].concat();
    assert_eq!(files_of(&home.agent("echo").send(sending(json!(files))).await).len(), files.len());
}

#[tokio::test]
async fn only_listed_media_types_get_in_at_the_home_and_again_at_the_worker() {
    let docx = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
    let (home, _worker) = pair(
        &format!("server.media_types = ['text/*', 'image/*', 'application/pdf', '{docx}']"),
        &format!("server.media_types = ['text/*', 'Application/PDF']\n{ECHO}"),
        "echo",
    )
    .await;
    for admitted in [
        file("a.md", "", b"x"),
        file("a", "TEXT/csv; charset=utf-8", b"x"),
        file("a.pdf", "", b"x"),
    ] {
        assert_eq!(state(&home.agent("echo").send(sending(json!([admitted]))).await), "COMPLETED");
    }
    for only_at_home in [file("a.png", "", b"x"), file("a.docx", docx, b"x")] {
        let task = home.agent("echo").send(sending(json!([only_at_home]))).await;
        assert_has(reason(&task), "the worker refused the message");
    }
    // To leave the type out is no way round.
    for refused in
        [file("a.exe", "", b"x"), file("a", "", b"x"), file("a.txt", "application/x-sh", b"x")]
    {
        let (code, why) = home
            .agent("echo")
            .error("SendMessage", json!({ "message": sending(json!([refused])) }))
            .await;
        assert_eq!(code, -32005);
        assert_has(why, "server.media_types");
    }
}
