//! A node that cannot start says why in one line.

use std::fs;

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, node};

#[track_caller]
fn assert_one_line(ran: Ran, cause: &str) {
    assert_eq!((ran.code, ran.stderr.lines().count()), (1, 1), "{ran:?}");
    assert_has(ran.stderr, cause);
}

#[tokio::test]
async fn a_bad_config_is_named_with_its_cure() {
    let node = node("bad");
    let agent = |keys: &str| format!("[[agents]]\nname = 'a'\n{keys}");
    let cases = [
        (
            "[node]\n\nnmae = 'x'".into(),
            "line 3: unknown key `nmae`; the nearest known key is `name`",
        ),
        ("[sever]".into(), "the nearest known key is `server`"),
        (
            agent("kind = 'echo'\nmax_concurent = 1"),
            "line 4: unknown key `max_concurent`; the nearest known key is `max_concurrent`",
        ),
        ("node.flavour = 1".into(), "unknown key `flavour`; the keys here are name, zone"),
        ("callers = [{ name = 'a', token = '${APP_TOKEN}' }]".into(), r#"{ env = "NAME" }"#),
        ("admin.token = '$ADMIN'".into(), "nothing filled in"),
        ("admin.token = '$(cat /etc/admin.token)'".into(), "nothing filled in"),
        ("admin.token = '{{ vault_token | trim }}'".into(), "nothing filled in"),
        ("admin.token = '<paste-your-token-here>'".into(), "nothing filled in"),
        (agent("kind = 'command'\ncommand = ['x']\nenv.PATH = '$HOME/bin'"), "nothing filled in"),
        (agent("kind = 'command'\ncommand = ['python3', '-u', '~/a.py']"), "write the whole path"),
        ("node.data_dir = '${STATE_DIRECTORY}'".into(), "write the whole path"),
        (
            "server.listen = '0.0.0.0:1'\ncallers = [{ name = 'a', token = 'hunter2' }]".into(),
            "could guess it",
        ),
        (
            "admin = { listen = '0.0.0.0:1', token = 'please-change-me-before-use' }".into(),
            "could guess it",
        ),
        (agent("kind = 'echo'\nallow = ['ci, app']"), "can match no caller"),
        (CALLERS.to_owned() + &agent("kind = 'echo'\nallow = ['team-*']"), "can match no caller"),
        (CALLERS.to_owned() + &agent("kind = 'echo'\nallow = ['on']"), "not among this node's"),
        ("node.data_dir = '~/mesh'".into(), "does not mean the home folder"),
        ("mesh.secret = { file = '~/mesh.secret' }".into(), "does not mean the home folder"),
        (agent("kind = 'command'\ncommand = ['tr a-z A-Z']"), "each word of its command"),
        ("mesh.bootstrap = ['dc-1']".into(), "dc-1.example.com:18803"),
        ("mesh.bootstrap = ['/ip4/10.0.0.1/udp/18803']".into(), "/quic-v1"),
        ("server.trusted_proxies = ['proxy']".into(), "10.0.0.0/8"),
        ("[node".into(), "line 1"),
        ("tasks.ttl = '3 fortnights'".into(), "line 1"),
        ("tasks.ttl = '0s'".into(), "tasks.ttl must be more than zero"),
        ("server.listen = '0.0.0.0:1'".into(), "server.anonymous"),
        ("admin.listen = '0.0.0.0:1'".into(), "set admin.token"),
        ("server.public_url = 'ftp://example.com'".into(), "server.public_url"),
        ("mesh.secret = 'hunter2'".into(), "a2a-mesh secret"),
        ("mesh.secret = { env = 'NOT_SET_ANYWHERE' }".into(), "NOT_SET_ANYWHERE is not set"),
        ("mesh.listen = ['/dns4/localhost/tcp/1']".into(), "mesh.listen"),
        ("discovery.activate = 2".into(), "less than discovery.activate"),
        ("discovery.advertise = true".into(), "needs a server.listen"),
        ("outbound.files = ['https://example.com']".into(), "no scheme or port"),
        ("log.level = 'loud'".into(), "log.level"),
        (
            "callers = [{ name = 'a', token = { file = 'missing' } }]".into(),
            "the token of caller a: cannot read",
        ),
        (
            "callers = [{ name = 'a', token = 'hunter2' }, { name = 'b', token = 'hunter2' }]"
                .into(),
            "the same token",
        ),
        ("routing.rules = [{ agent = 'a', pattern = '(' }]".into(), "line 1: not a valid pattern"),
        ("routing.rules = [{ pattern = 'a' }]".into(), "rule 1 needs an agent"),
        ("routing.affinity.kd = 0".into(), "routing.affinity.kd must be more than zero"),
        ("breaker.desensitized_capacity = 50".into(), "from 0 to 1"),
        ("callers = [{ name = 'a' }]".into(), "caller a needs a token"),
        (
            "callers = [{ name = 'a', tokens = 'hunter2' }]".into(),
            "invalid type: string, expected a sequence",
        ),
        ("server.tls = 'hunter2'".into(), "expected a table like"),
        ("server.tls = { cert = 'node.toml', key = 'k' }".into(), "not a PEM file"),
        ("outbound.ca_file = 'missing'".into(), "outbound.ca_file: cannot read"),
        ("server.forward_headers = ['Authorization']".into(), "between the caller and the node"),
        ("server.media_types = ['pdf']".into(), "image/*"),
        ("admin.public_address = 'http://a:1'".into(), "admin.public_address"),
        (agent("kind = 'openclaw'\nurl = 'http://localhost'"), "ws://"),
        (agent(""), "needs a kind"),
        (agent("kind = 'a2a'"), "needs a card_url"),
        (agent("kind = 'command'"), "needs a command"),
        (agent("kind = 'echo'\ncommand = ['x']"), "for kind \"command\" or \"acp\" only"),
        (ECHO.repeat(2), "used twice"),
        (ECHO.replace("'echo'\nkind", "'My Agent'\nkind"), "a-z, 0-9"),
    ];
    for (text, cause) in cases {
        fs::write(node.path("node.toml"), text).unwrap();
        let ran = node.run(&["check"]).await;
        assert!(!ran.stderr.contains("hunter2"));
        assert_one_line(ran, cause);
    }
    assert_one_line(node.run(&["run"]).await, "a-z, 0-9");
    assert!(!node.path("data").exists());
}

#[tokio::test]
async fn check_says_when_a_config_is_valid_only_with_an_invite() {
    let ran = node("box").with(&format!("{ECHO}\nallow = ['ci']")).run(&["check"]).await;
    assert_eq!(ran.code, 0);
    assert_has(ran.stderr, "valid only for a node that joins with an invite");
    assert_eq!(node("box").with(ECHO).run(&["check"]).await.stderr, "");
}

#[tokio::test]
async fn a_taken_port_or_data_folder_is_named_with_its_cure() {
    let first = node("first").joining(&[]).started().await;
    let data = first.path("data");
    let cases = [
        (
            format!("server.listen = '127.0.0.1:{}'", first.port),
            "already in use; stop what listens there, or change server.listen",
        ),
        (format!("admin.listen = '127.0.0.1:{}'", first.port), "change admin.listen"),
        (format!("mesh.listen = ['{}']", first.tcp()), "change mesh.listen"),
        (format!("mesh.listen = ['{}']", first.quic()), "change mesh.listen"),
        (format!("node.data_dir = {data:?}"), "locked by another node"),
        ("node.data_dir = 'node.toml/data'".into(), "cannot write to the data folder"),
    ];
    for (setting, cause) in cases {
        assert_one_line(node("second").joining(&[]).with(&setting).run(&["run"]).await, cause);
    }
}

#[tokio::test]
async fn a_data_folder_that_cannot_be_trusted_is_left_as_it_is() {
    let mut node = alone(ECHO).await;
    node.stop().await;
    let store = rusqlite::Connection::open(node.path("data/tasks.db")).unwrap();
    store.pragma_update(None, "user_version", 999).unwrap();
    assert_one_line(node.run(&["run"]).await, "upgrade a2a-mesh");
    fs::remove_file(node.path("data/node.key")).unwrap();
    assert_one_line(node.run(&["run"]).await, "node.key is missing");
}

#[tokio::test]
async fn files_saved_on_windows_work() {
    let mut node = node("windows")
        .with(ECHO)
        .with("callers = [{ name = 'ci', token = { file = 'ci.token' } }]");
    let config = fs::read_to_string(node.path("node.toml")).unwrap();
    fs::write(node.path("node.toml"), format!("\u{feff}{}", config.replace('\n', "\r\n"))).unwrap();
    let utf16: Vec<u8> = "\u{feff}t0ken\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for token in [&b"t0ken\n"[..], b"\xef\xbb\xbft0ken\r\n", &utf16] {
        fs::write(node.path("ci.token"), token).unwrap();
        node.start().await;
        assert_eq!(output(&node.at("").token("t0ken").ask("hi").await), "hi");
        node.kill();
    }
    fs::write(node.path("node.toml"), b"# caf\xe9").unwrap();
    assert_one_line(node.run(&["check"]).await, "save it as UTF-8");
}
