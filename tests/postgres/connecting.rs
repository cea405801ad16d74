//! What `store.url` can say, and what a node says when it is wrong.

use a2a_mesh_harness::*;
use futures::future::join_all;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::server::{PASSWORD, url};
use crate::{BINARY, ECHO, node, node_at, server};

/// What `run` and `doctor` both say.
pub(crate) async fn refusal(node: &Node) -> String {
    let (ran, doctor) = (node.run(&["run"]).await, node.run(&["doctor"]).await);
    assert_eq!((ran.code, ran.stderr.lines().count(), doctor.code), (1, 1, 1), "{ran:?}");
    assert!(!format!("{ran:?}{doctor:?}").contains("hunter"), "{ran:?}");
    assert_has(doctor.stdout, ran.stderr.trim().trim_start_matches("error: "));
    ran.stderr
}

#[tokio::test]
async fn each_mistake_is_one_line_with_its_cure_and_no_password() {
    let good = server().url("mesh");
    server().query("postgres", "CREATE DATABASE theirs");
    server()
        .query("postgres", "CREATE DATABASE latin OWNER mesh ENCODING 'LATIN1' TEMPLATE template0");
    for (url, cure) in [
        (server().url("latin"), "ENCODING 'UTF8'"),
        (good.replace(PASSWORD, "hunter3"), "correct the user or password"),
        (good.replace(PASSWORD, "hunter@2"), "%40"),
        (url(ports(1), "mesh"), "start it, or correct store.url"),
        (server().url("absent"), "create it"),
        (server().url("theirs"), "own the database"),
        (format!("{good}?sslmode=require"), "sslmode in store.url"),
    ] {
        assert_has(refusal(&node_at(&url, "a")).await, cure);
    }
    for form in ["env", "file"] {
        let expanded = Node::new(BINARY, "a").with(&format!("store.url = {{ {form} = '{good}' }}"));
        let problem = expanded.run(&["run"]).await.stderr;
        assert!(problem.contains("is a URL") && !problem.contains("hunter"), "{problem}");
    }
    let mut node = node("a").started().await;
    assert_has(node.run(&["backup", "--out", "/nowhere"]).await.stderr, "PostgreSQL's own tools");
    node.stop().await;
    server().query("mesh", "UPDATE a2a_mesh.store SET version = 99");
    assert_has(refusal(&node).await, "has schema 99, and this release reads up to 1; upgrade");
}

#[tokio::test]
async fn doctor_warns_of_settings_that_can_lose_commits() {
    let node = node("a");
    assert!(!node.run(&["doctor"]).await.stdout.contains("fsync is off"));
    server().query("postgres", "ALTER SYSTEM SET fsync = off");
    server().query("postgres", "SELECT pg_reload_conf()");
    until("the warning", async || node.run(&["doctor"]).await.stdout.contains("fsync is off"))
        .await;
    assert_has(node.run(&["doctor"]).await.stdout, "no synchronous standby");
    assert_eq!(
        server().query("mesh", "SELECT to_regnamespace('a2a_mesh')"),
        "",
        "doctor changes nothing"
    );
}

#[tokio::test]
async fn a_commit_waits_for_the_standby_even_where_the_default_is_not_to() {
    server().query("postgres", "ALTER ROLE mesh SET synchronous_commit = off");
    let node = node("a").with(ECHO).started().await;
    server().query("postgres", "ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    server().query("postgres", "SELECT pg_reload_conf()");
    until("it to notice", async || node.admin().get("/readyz").await.status == 503).await;
    assert_eq!(node.at("").rpc("SendMessage", json!({ "message": message("") })).await.status, 503);
    assert_has(node.run(&["doctor"]).await.stdout, "no standby is connected");
    until("more renewals", async || node.metric(&["store_failures_total"]).await > 4.0).await;
    let queued = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'";
    assert_eq!(server().query("postgres", queued), "0", "renewals must not use up the connections");
}

#[tokio::test]
async fn a_certificate_is_checked_as_sslmode_says() {
    let [own, other] = [(); 2].map(|()| {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
    });
    let signed = |name: &str| {
        let (key, mut names) =
            (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        names.distinguished_name.push(rcgen::DnType::CommonName, name);
        (names.signed_by(&key, &own).unwrap().pem(), key.serialize_pem())
    };
    let (server, (certificate, key), (client, client_key)) =
        (server(), signed("localhost"), signed("mesh"));
    server.write("data/server.crt", &certificate);
    server.write("data/server.key", &key);
    let [own, other] = [("own", &own), ("other", &other)]
        .map(|(name, it)| server.write(name, &it.pem()).display().to_string());
    server.write(
        "data/pg_hba.conf",
        "local all all trust\nhostssl mesh all all scram-sha-256\nhostssl all all all cert\n",
    );
    server.query("postgres", "ALTER SYSTEM SET ssl = on");
    server.query("postgres", &format!("ALTER SYSTEM SET ssl_ca_file = '{own}'"));
    server.crash();
    server.resume();

    let by_number = server.url("mesh");
    let by_name = by_number.replace("127.0.0.1", "localhost");
    let (client, client_key) =
        (server.write("client", &client), server.write("client.key", &client_key));
    let by_certificate = server.new_database().replace(&format!(":{PASSWORD}"), "");
    for url in [
        format!("{by_number}?sslmode=require&channel_binding=require"),
        format!("{by_number}?sslmode=verify-ca&sslrootcert={own}"),
        format!("{by_name}?sslmode=verify-full&sslrootcert={own}"),
        format!("{by_certificate}?sslcert={}&sslkey={}", client.display(), client_key.display()),
    ] {
        let mut node = node_at(&url, "a").with(ECHO).started().await;
        assert_eq!(output(&node.at("").ask("hi").await), "hi");
        node.stop().await;
    }
    for (url, cure) in [
        (format!("{by_number}?sslmode=disable"), "pg_hba.conf"),
        (format!("{by_number}?sslmode=verify-full&sslrootcert={own}"), "as its certificate does"),
        (format!("{by_name}?sslmode=verify-full"), "sslrootcert"),
        (format!("{by_name}?sslmode=require&sslrootcert={other}"), "sslrootcert"),
    ] {
        assert_has(refusal(&node_at(&url, "a")).await, cure);
    }
}

#[tokio::test]
async fn nodes_work_behind_a_pooler_in_transaction_mode() {
    let pooler = server().pooler().await;
    let start = |name| node_at(&url(pooler.port, "mesh"), name).joining(&[]).with(ECHO).started();
    let (a, b) = tokio::join!(start("a"), start("b"));
    b.sees("echo", 2).await;
    let ask = async |number: usize| output(&[&a, &b][number % 2].at("").ask("hi").await);
    assert_eq!(join_all((0..40).map(ask)).await, ["hi"; 40]);
    assert_eq!(b.at("").result("ListTasks", json!({})).await["totalSize"], 40);
}
