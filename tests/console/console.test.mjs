import assert from "node:assert/strict";
import { after, describe } from "node:test";
import { hasFocus, shows } from "./browser.mjs";
import { companyScenarios } from "./company.mjs";
import { command, echo, eventually } from "./mesh.mjs";
import { operatorScenarios } from "./operator.mjs";
import { agentRows, browser, onMap, scenario, taskRow, unlock } from "./scenario.mjs";

describe("the console", { concurrency: 3 }, () => {
  after(() => browser.close());

  // The longest go first.
  operatorScenarios();
  companyScenarios();

  scenario("shows a killed node as dead, and keeps the focus and selected text", async (mesh, open) => {
    const home = await mesh.add("dc-1", { settings: echo("echo") });
    const edge = await mesh.add("edge-1", { zone: "edge", invited: true, settings: echo("camera") });
    const page = await open(home);
    await shows(page.getByRole("group", { name: "Zone edge" }).locator(".zone"), "1/1 up");
    await shows(page.locator("#summary"), "2 of 2 ready");
    await page.locator("#map .link.direct").waitFor({ state: "attached" });

    await onMap(page, "dc-1, this node").focus();
    await page.keyboard.press("ArrowRight");
    await hasFocus(onMap(page, "edge-1, alive"));
    await shows(page.locator("#node"), /edge-1.*invited.*direct/s);
    await page.locator("#node code").evaluate((id) => getSelection().selectAllChildren(id.parentElement));
    const selected = await page.evaluate(() => String(getSelection()));
    assert.match(selected, /^[0-9a-f]{12}$/);

    await edge.kill();
    await hasFocus(onMap(page, "edge-1, dead"));
    await shows(page.locator("#summary"), /1\sdead: edge-1.*1\swith no replica ready: camera/s);
    await shows(page.locator("#agents"), "its node is out of reach");
    assert.equal(await page.locator("#map .link").count(), 0);
    assert.equal(await page.evaluate(() => String(getSelection())), selected);
  });

  scenario("shows markup from callers and agents as text", async (mesh, open) => {
    const [text, skill] = ["<img src=x onerror=alert(1)><b id=planted>bold</b>", "<img src=y><i id=planted>skill</i>"];
    const home = await mesh.add("dc-1");
    await mesh.add("lab-1", { zone: "lab", settings: command("parrot", "cat", `skills = ['${skill}']`) });
    const page = await open(home);
    const task = await home.send("parrot", text);

    await shows(page.locator("#agents"), skill);
    await shows(taskRow(page, text), /completed.*parrot.*dc-1 → lab-1/s);
    await taskRow(page, text).click();
    await shows(page.locator("#task .facts"), task.id);
    await shows(page.locator("#task .route"), /anonymous.*dc-1.*lab-1.*parrot/s);
    await shows(page.locator("#task .timeline"), /^\S.*message.*output.*completed/s);
    assert.deepEqual(await page.locator("#task pre").allInnerTexts(), [text, text]);
    assert.equal(await page.locator("img, #planted").count(), 0);

    await page.evaluate((id) => (location.hash = new URLSearchParams({ task: id })), text);
    await shows(page.locator("#task"), `${text}: no node has such a task`);
    assert.equal(await page.locator("img, #planted").count(), 0);
  }, /404/);

  scenario("says that its data is stale while the node is frozen or gone, and recovers", async (mesh, open) => {
    const node = await mesh.add("dc-1", { settings: echo("echo") });
    await node.send("echo", "from before");
    const page = await open(node);
    await shows(page.locator("#status"), "Live");
    await shows(page.locator("#task-list"), "from before");

    node.child.kill("SIGSTOP");
    await shows(page.locator("#outage"), /dc-1 is out of reach: no answer.*what it said at \d\d:\d\d:\d\d/);
    await node.kill();
    await shows(page.locator("#outage"), "the connection failed");
    await shows(page.locator("#status"), "Stale");
    assert(await onMap(page, "dc-1, this node").isVisible());
    assert(await taskRow(page, "from before").isVisible());

    await node.start();
    await shows(page.locator("#status"), "Live");
    assert(await page.locator("#outage").isHidden());
  }, /net::ERR_/);

  scenario("asks for the admin token, refuses a wrong one, and forgets the right one", async (mesh, open) => {
    const page = await open(await mesh.add("dc-1", { settings: "admin.token = 'the-token-of-the-admin'" }));
    await shows(page.locator("#gate"), "This node needs its admin token");
    await hasFocus(page.getByRole("textbox", { name: "Admin token" }));
    assert(await page.locator("main").isHidden());

    await unlock(page, "another-token");
    await shows(page.locator("#gate"), "The node refused that token");
    await unlock(page, "the-token-of-the-admin");
    await onMap(page, "dc-1, this node").waitFor();
    assert(await page.locator("#login").isHidden());

    await page.getByRole("button", { name: "Forget token" }).click();
    await shows(page.locator("#gate"), "This node needs its admin token");
    assert(await page.locator("main").isHidden());
    assert.equal(await page.evaluate(() => sessionStorage.length + localStorage.length), 0);
  }, /401/);

  scenario("shows the mesh but not the tasks of a node with callers, until it has the token", async (mesh, open) => {
    const token = "the-token-of-the-caller";
    const node = await mesh.add("dc-1", { settings: `${echo("echo")}[[callers]]\nname = 'ci'\ntoken = '${token}'` });
    await node.send("echo", "in confidence", { token });
    const page = await open(node);
    await shows(page.locator("#tasks"), "need the admin token");
    await shows(page.locator("#agents"), "echo");
    await unlock(page, node.storedToken);
    await shows(page.locator("#tasks"), "in confidence");
  }, /401/);

  scenario("starts empty, and then shows load, failures and an open breaker", async (mesh, open) => {
    const home = await mesh.add("dc-1", { settings: "breaker.reset_timeout = '1h'\nretry.max_attempts = 1" });
    const page = await open(home);
    await shows(page.locator("main"), /no peers yet.*None in the last.*None in the last.*No agents yet.*No tasks yet/s);

    await mesh.add("dc-2", { settings: mesh.unstartable("broken") + command("slow", "while echo; do sleep 1; done", "max_concurrent = 2") + echo("echo") });
    await shows(page.locator("#summary"), "3 of 3 ready");
    await home.send("echo", "fine");
    await home.send("slow", "take your time", { wait: false });
    for (let turn = 0; turn < 5; turn++) await home.send("broken", "try");
    await shows(agentRows(page, "broken"), /0\/1.*dc-2.*breaker open/s);
    await shows(agentRows(page, "slow").locator(".unfinished"), /^1$/);
    await shows(page.locator("#summary"), /1 turn completed\s+5 failed, 0 refused/);
    await shows(taskRow(page, "take your time"), "working");
    for (const drawn of ["#rate .band.completed", "#rate .band.failed"]) {
      assert(await page.locator(drawn).evaluate((path) => path.getBBox().height > 0), drawn);
    }
    assert.match(await page.locator("#latency .trace.p50").getAttribute("d"), /^M[\d.]+ [\d.]+/);

    await page.getByRole("slider", { name: "Turns a second" }).press("Home");
    await shows(page.locator("#rate header"), /\d\d:\d\d:\d\d\s+completed\s+0/);
  });

  scenario("holds the task list while it is read, and works by keyboard", async (mesh, open) => {
    const node = await mesh.add("dc-1", { settings: echo("echo") });
    const oldest = await node.send("echo", "the oldest");
    for (let number = 0; number < 30; number++) await node.send("echo", `number ${number}`);
    const page = await open(node);
    const list = page.locator("#task-list");
    await taskRow(page, "number 29").getByRole("button").press("End");
    await hasFocus(taskRow(page, "the oldest").getByRole("button"));
    const scrolled = await eventually(async () => (await list.evaluate((element) => element.scrollTop)) || assert.fail("the list has not scrolled"));

    await node.send("echo", "the newest");
    await shows(page.locator("#tasks-note"), "Show 1 newer");
    assert.equal(await taskRow(page, "the newest").count(), 0);
    assert.equal(await list.evaluate((element) => element.scrollTop), scrolled);

    await page.keyboard.press("Enter");
    await shows(page.locator("#task"), oldest.id);
    await shows((await open(node, new URL(page.url()).hash)).locator("#task"), oldest.id);
    await page.keyboard.press("Escape");
    await hasFocus(taskRow(page, "the oldest").getByRole("button"));
    await page.getByRole("button", { name: "Show 1 newer" }).press("Enter");
    await shows(taskRow(page, "the newest"), "completed");

    await page.keyboard.press("/");
    await page.keyboard.type("number 17");
    await shows(page.locator("#task-pages"), "1 of this page's 32 match");
    await page.getByRole("searchbox").fill(oldest.id);
    await shows(list, /^(?!.*number).*the oldest/s);
  });

  scenario("fits 100 nodes, with every name whole, on a desktop and on a phone", async (mesh, open) => {
    const page = await open(await mesh.add("dc-1", { settings: echo("echo") }));
    // The 99 peers are made up, after the pattern of the real node.
    await page.route("**/api/nodes", async (route) => {
      const [self] = await (await route.fetch()).json();
      const peers = Array.from({ length: 99 }, (_, n) => ({
        ...self, id: `${n}`, name: `edge-site-${n}`, zone: `zone-${n % 7}`, role: "invited", state: "alive", path: "direct", relays: [self.id],
      }));
      Object.assign(peers[7], { state: "left-out", path: null, oldSecret: true, lastSeen: "2026-05-04T12:00:00Z" });
      await route.fulfill({ json: [self, ...peers] });
    });
    await shows(page.locator("#summary"), /99 of 100 up\s+1\sleft out: edge-site-7/);
    assert.equal(await page.locator("#map .node[data-path=direct]").count(), 98);
    assert.equal(await page.locator("#map .link").count(), 0);
    await onMap(page, "edge-site-7, left out").click();
    await shows(page.locator("#node"), /Last seen.*2026.*missed its change/s);
    await onMap(page, "edge-site-50, alive").click();
    assert.equal(await page.locator("#map .link").count(), 1);

    for (const width of [1280, 360]) {
      await page.setViewportSize({ width, height: 900 });
      await eventually(async () => assert.deepEqual(await page.evaluate(() => {
        const nodes = [...document.querySelectorAll("#map .node")];
        const boxes = nodes.map((node) => node.getBoundingClientRect());
        const map = document.querySelector("#map").getBoundingClientRect();
        const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        const overflows = (element) => element.scrollWidth > element.clientWidth;
        return {
          nodes: nodes.length,
          overlapping: boxes.filter((a) => boxes.some((b) => meet(a, b))).length,
          outside: boxes.filter((box) => box.left < map.left || box.right > map.right || box.bottom > map.bottom).length,
          cut: nodes.filter((node) => overflows(node.querySelector(".name"))).length,
          scrollsSideways: overflows(document.documentElement),
        };
      }), { nodes: 100, overlapping: 0, outside: 0, cut: 0, scrollsSideways: false }));
    }
    await page.unrouteAll({ behavior: "wait" });
  });
});
