//! Finding an agent by what it does.

use a2a_mesh_harness::*;

use crate::{CALLERS, pair};

async fn described(description: &str, skill: Value) -> MockAgent {
    let agent = MockAgent::start().await;
    agent.edit_card(|card| {
        card["description"] = description.into();
        card["skills"] = json!([skill, { "id": "lookup" }]);
    });
    agent
}

fn names(agents: &Value) -> Vec<&str> {
    agents.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_search_is_ranked_among_the_callers_agents_on_every_way_in() {
    let babel =
        described("Translates invoices.", json!({ "id": "german", "description": "From German." }))
            .await;
    let ledger = described("Pays.", json!({ "id": "pay", "tags": ["invoice"] })).await;
    let sky = described("Tells the weather.", json!({ "id": "rain" })).await;
    let agents =
        sky.config("sky") + &ledger.config("ledger") + "allow = ['one']\n" + &babel.config("babel");
    let (home, _worker) = pair(CALLERS, &agents, "babel").await;
    home.sees("ledger", 1).await;
    home.sees("sky", 1).await;
    let (one, two) = (home.at("").token("token-1"), home.at("").token("token-2"));
    let search = "/agents?find=translate+an+invoice";
    let found = one.get(search).await.json();
    assert_eq!(names(&found["agents"]), ["babel", "ledger"]);
    assert_eq!(found["agents"][0]["url"], home.url() + "/agents/babel/");
    assert_eq!(names(&two.get(search).await.json()["agents"]), ["babel"]);
    assert_eq!(names(&two.get("/agents/").await.json()["agents"]), ["babel", "sky"]);
    assert_eq!(
        [home.at("").get(search).await.status, one.get("/agents?q=pay").await.status],
        [401, 400]
    );

    let listed = home.run(&["agents", "--find", "invoices", "--json"]).await.json();
    assert_eq!(names(&listed), ["ledger", "babel"]);
    assert_has(home.run(&["agents", "--find", "any", "rain"]).await.stdout, "Tells the weather.");
    let (text, _) =
        crate::delegation::tool(&two, "a2a_agents", json!({ "query": "german" }), None).await;
    assert!(text.starts_with("- babel: ") && text.lines().count() == 1, "{text}");

    eventually("the skill's own words", async || {
        let card = home.at("").card().await;
        let german = card["skills"].as_array()?.iter().find(|it| it["id"] == "german")?;
        (german["description"] == "From German. (Offered by the agent at /agents/babel/.)")
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn doctor_warns_of_a_skill_that_unrelated_agents_share_until_it_is_hidden() {
    let (a, b) =
        (described("A.", json!({ "id": "x" })).await, described("B.", json!({ "id": "y" })).await);
    let (home, mut worker) = pair(&a.config("a"), &b.config("b"), "b").await;
    worker.sees("a", 1).await;
    assert_has(
        worker.run(&["doctor"]).await.stdout,
        "shares the traffic of /skills/lookup with a;",
    );
    worker.set(&(b.config("b") + "hide_skills = ['look*']"));
    worker.reload().await;
    until("the warning to end", async || {
        !home.run(&["doctor"]).await.stdout.contains("shares the traffic")
    })
    .await;
    let skills = home.agent("b").card().await["skills"].clone();
    assert!(skills[0]["id"] == "y" && skills[1].is_null(), "{skills}");
}
