// An operator finds, reads, cancels and sends tasks. Starting nodes is slow, so each mesh serves several steps.

import assert from "node:assert/strict";
import { MockAgent } from "./agent.mjs";
import { shows } from "./browser.mjs";
import { command, echo, eventually } from "./mesh.mjs";
import { agentRows, onMap, scenario, taskRow, unlock } from "./scenario.mjs";

const HASTY = "tasks.silent_after = '1s'\n";
const MARKUP = "<img src=x onerror=alert(1)><b id=planted>bold</b>";

const button = (within, name) => within.getByRole("button", { name, exact: true });
const listedIds = (page) => page.locator("#task-list [data-id]").evaluateAll((rows) => rows.map((row) => row.dataset.id));
const lists = (page, ids) => eventually(async () => assert.deepEqual(await listedIds(page), ids.toSorted().toReversed()));

/** Fills in the fields that have these labels, empties the others, and searches. */
async function search(page, fields) {
  const form = page.locator("#task-search");
  await page.locator("#task-views a").first().click();
  for (const [label, value] of Object.entries(fields)) await form.getByLabel(label).fill(value);
  await button(form, "Search").click();
}

/** Sends at a fixed rate, whatever the answers take. `stop` gives the tasks, and the rate that was reached. */
function traffic(node, agent, perSecond) {
  const began = performance.now();
  const sends = [];
  const timer = setInterval(() => {
    while (sends.length < ((performance.now() - began) / 1000) * perSecond) sends.push(node.send(agent, "other work").catch((error) => error));
  }, 1000 / perSecond);
  return {
    sent: () => sends.length,
    async stop() {
      clearInterval(timer);
      const seconds = (performance.now() - began) / 1000;
      return { tasks: await Promise.all(sends), rate: sends.length / seconds };
    },
  };
}

async function stuckUnderLoad(mesh, open, t) {
  const first = await mesh.add("dc-1", { settings: HASTY + echo("echo") });
  const [second, third] = await Promise.all([
    mesh.add("dc-2", { settings: HASTY + command("hung", "exec sleep 120", "max_concurrent = 2") }),
    mesh.add("dc-3", { settings: HASTY }),
  ]);
  const others = traffic(first, "echo", 20);
  t.after(() => others.stop());
  const listed = async (...flags) => JSON.parse((await third.run("tasks", "--json", "--limit=1000", ...flags)).stdout).map(({ id }) => id).sort();
  /** Fifty tasks with two homes, which more than a page of newer ones has buried. */
  const stick = async () => {
    const tasks = await Promise.all(Array.from({ length: 50 }, (_, n) => [first, second][n % 2].send("hung", `invoice ${n}`, { wait: false })));
    const ids = tasks.map(({ id }) => id).sort();
    const sent = others.sent();
    await eventually(() => assert(others.sent() > sent + 55));
    await eventually(async () => assert.deepEqual(await listed("--stuck"), ids));
    return ids;
  };

  const [stuck, page] = await Promise.all([stick(), open(third, `#token=${third.storedToken}`)]);
  await t.test("takes the token from its link, and leaves it out of the address", async () => {
    await button(page, "Forget token").waitFor();
    assert.equal(page.url(), third.console);
  });

  await t.test("finds them by their count, and says why each waits", async () => {
    await shows(page.locator("#task-list"), /^(?!.*invoice).*other work/s);
    await shows(page.locator("#summary"), /1 of 2 ready\s+1\swith no replica ready: hung.*50 stuck/s);
    await shows(agentRows(page, "hung"), /0\/1.*dc-2\s+hung\s+2\s+every slot is held by a silent turn/s);
    await shows(agentRows(page, "hung").locator(".success").first(), /^–$/);
    await page.locator("#summary").getByRole("link", { name: "50", exact: true }).click();
    await lists(page, stuck);
    await eventually(async () => {
      assert.equal(await taskRow(page, /Stuck [\d.]+ s: agent hung says nothing/).count(), 2);
      assert.equal(await taskRow(page, /Stuck [\d.]+ s: queued behind \d+ at dc-2/).count(), 48);
    });
    assert.equal(await page.getByRole("link", { name: "Older" }).count(), 0);
  });

  await t.test("cancels them after a confirmation", async () => {
    const dialog = page.locator("#cancel");
    await button(page, "Cancel all that match…").click();
    await shows(dialog, /Cancel 50 tasks\?\s+50 for hung/);
    await button(dialog, "Go back").click();
    assert.deepEqual(await listed("--stuck"), stuck);

    await button(page, "Cancel all that match…").click();
    await button(dialog, "Cancel 50 tasks").click();
    await eventually(async () => {
      // A busy machine may not confirm them all in the time that the node waits.
      await shows(dialog.locator("h2"), /^(50 canceled|(\d+ canceled, )?\d+ not confirmed)$/);
      if (await dialog.locator("h2").innerText() === "50 canceled") return;
      await button(dialog, "Try again").click();
      assert.fail("some are not confirmed");
    });
    assert.equal(await dialog.locator(".badge", { hasText: /^canceled$/ }).count(), 50);
    await button(dialog, "Close").click();
    await shows(page.locator("#task-list"), "No task is stuck");
    assert.deepEqual(await listed("--state=canceled"), stuck);
  });

  let canceled;
  await t.test("leaves another fifty to the command line", async () => {
    canceled = [...stuck, ...await stick()];
    const { stdout } = await third.run("tasks", "--stuck", "--cancel").catch((failure) => failure);
    const [, confirmed, pending] = /(\d+) canceled, 0 ended otherwise, (\d+) not confirmed, 0 not canceled/.exec(stdout) ?? assert.fail(stdout);
    assert.equal(Number(confirmed) + Number(pending), 50);
    await eventually(async () => assert.deepEqual(await listed("--state=canceled"), canceled));
  });

  const { tasks, rate } = await others.stop();
  t.diagnostic(`${tasks.length} other tasks, ${rate.toFixed(1)} a second`);
  assert.deepEqual(tasks.filter((task) => task.status?.state !== "TASK_STATE_COMPLETED"), []);

  await t.test("searches and pages at the node", async () => {
    await search(page, { Agent: "hung" });
    await lists(page, canceled.slice(50));
    await page.getByRole("link", { name: "Older" }).click();
    await lists(page, stuck);
    assert.equal(await page.getByRole("link", { name: "Older" }).count(), 0);
    await page.goBack();
    await lists(page, canceled.slice(50));

    await search(page, { Context: tasks[0].contextId, Caller: "anonymous", "Home or worker": "dc-1", "Newer than": "1h" });
    await lists(page, [tasks[0].id]);
    await page.getByLabel("State").selectOption("canceled");
    await shows(page.locator("#task-list"), "No task matches the search");
    await search(page, { "Older than": "1h" });
    await shows(page.locator("#task-list"), "No task matches the search");
    await search(page, { "Home or worker": "nobody" });
    await shows(page.locator("#task-list"), "no node named nobody");
    await shows(page.locator("#task-views"), new RegExp(`All ${(tasks.length + 100).toLocaleString("en")}\\s+Unfinished 0\\s+Stuck 0\\s+Failed 0`));
  });
}

async function oneSeat(mesh, open, t) {
  const [mock, lost, spare] = await Promise.all([1, 2, 3].map(() => MockAgent.start(mesh)));
  const [clerk, boxName, zone] = ["invoice-reconciliation-europe-west", "warehouse-rotterdam-gate-12", "distribution-centres-benelux"];
  const seat = await mesh.add("dc-1", { settings: HASTY });
  const [worker, box] = await Promise.all([
    mesh.add("dc-2", { settings: HASTY + mock.config(clerk) + spare.config("ledger", "idempotent = true") + command("absent", "").replace('"sh"', '"no-such-program"') }),
    mesh.add(boxName, { zone, invited: true, settings: lost.config("ledger", "idempotent = true") }),
  ]);
  const page = await open(seat);
  await page.setViewportSize({ width: 1280, height: 800 });
  const [panel, drawer, dialog] = ["#send", "#task", "#cancel"].map((id) => page.locator(id));
  const say = async (text) => {
    await page.getByLabel("Your message").fill(text);
    await page.locator("#send-submit").click();
  };
  const traceback = `Traceback:\n${"  File line\n".repeat(200)}KeyError: ${MARKUP}`;

  await t.test("sends only with the token, and shows a failure's whole reason", async () => {
    await shows(agentRows(page, clerk).locator(".success").first(), /^–$/);
    await button(page, `Message ${clerk}`).click();
    await say("add these up");
    await shows(page.locator("#unlock"), "Sending needs the admin token");
    await unlock(page, "mistyped");
    await shows(page.locator("#unlock"), "The node refused that token");
    await unlock(page, seat.storedToken);
    (await mock.nextTurn()).end("FAILED", traceback);
    await shows(panel.locator(".said.problem"), traceback);
    await button(panel, "Open task").click();
    await shows(drawer.locator(".notice"), traceback);
    await button(drawer, "Close").click();
  });

  await t.test("counts that failure at its home and its worker, and no refusal", async () => {
    const atWorker = await open(worker, `#token=${worker.storedToken}`);
    for (const tab of [page, atWorker]) {
      await shows(tab.locator("#summary"), /0 unfinished, 1 failed.*0 turns completed\s+1 failed, 0 refused/s);
      await shows(agentRows(tab, clerk).locator(".success").first(), /^0% of 1$/);
    }
    await agentRows(atWorker, clerk).locator(".failures a").click();
    await shows(atWorker.locator("#task-list tbody"), /failed.*add these up\s+KeyError: <img/s);
    assert.match(atWorker.url(), /agent=invoice.*state=failed/);
    assert.equal(await atWorker.locator("img, #planted").count(), 0);
    await atWorker.close();
  });

  await t.test("streams an answer, and answers a question", async () => {
    await button(panel, "New conversation").click();
    await say(MARKUP);
    const turn = await mock.nextTurn();
    turn.chunk("Half of ");
    await shows(panel, /Half of.*working/s);
    turn.chunk(MARKUP);
    turn.end("INPUT_REQUIRED", "Which currency?");
    await shows(page.locator("#send-submit"), "Answer");
    await shows(taskRow(page, MARKUP).first(), /input-required.*Waiting .*: for its caller's answer/s);
    await say("euros");
    const answer = await mock.nextTurn();
    assert.equal(answer.message.taskId, turn.task.id);
    answer.chunk("12 euros");
    answer.end("COMPLETED");
    await shows(page.locator("#send-state"), "completed");
    // A slow run adds the node's notice that the agent is silent.
    const said = await panel.locator("pre", { hasNotText: "has said nothing" }).allTextContents();
    assert.deepEqual(said, [MARKUP, `Half of ${MARKUP}`, "Which currency?", "euros", "12 euros"]);
    assert.equal(await page.locator("img, #planted").count(), 0);
  });

  await t.test("says why a task was not canceled, and forces it", async () => {
    await say("never mind");
    await mock.nextTurn();
    await button(panel, "Open task").click();
    await shows(drawer.locator(".notice"), /Stuck .*says nothing\s+Since .* \d\d:\d\d:\d\d/);
    await button(drawer, "Cancel task…").click();
    await button(dialog, "Cancel 1 task").click();
    await shows(dialog, /^1 not canceled.*too late to stop/s);
    await button(dialog, "Try again").click();
    await button(dialog, "Force 1 task to end").click();
    await shows(dialog, /^1 ended otherwise.*It is failed.*an operator has ended the task/s);
    await page.keyboard.press("Escape");
    await button(drawer, "Close").click();
    await shows(page.locator("#send-state"), "failed");

    await page.getByLabel("To agent").fill("nobody");
    await say("hello");
    await shows(panel.locator(".said.problem"), /Not sent.*nobody/s);
    await button(panel, "Close").click();
  });

  await t.test("does not call an agent ready that turns its work away", async () => {
    mock.isBusy = true;
    const { id } = await seat.send(clerk, "one more", { wait: false });
    await shows(agentRows(page, clerk), /0\/1.*dc-2\s+busy.*it keeps turning away 1 turn/s);
    await seat.run("tasks", id, "--cancel");
  });

  let task;
  await t.test("shows an agent's problem, and a drained node", async () => {
    await shows(agentRows(page, "absent"), /0\/1.*dc-2\s+unavailable.*no-such-program/s);
    await seat.run("drain", "dc-2");
    await onMap(page, "dc-2, alive, drained").waitFor();
    await shows(page.locator("#summary"), /1\sdrained: dc-2.*1 of 3 ready/s);
    await shows(agentRows(page, "ledger"), /1\/2.*dc-2\s+unavailable.*its node is drained/s);
    task = await seat.send("ledger", "post the day's sales", { wait: false });
    await lost.nextTurn();
    await seat.run("resume", "dc-2");
    await shows(taskRow(page, "post the day's sales"), `dc-1 → ${boxName}`);
  });

  await t.test("cuts no name at 1280 px", async () => {
    const cut = await page.evaluate((names) => [...document.querySelectorAll("main *")]
      .filter((it) => names.some((name) => it.textContent.includes(name)) && it.clientWidth > 0 && it.scrollWidth > it.clientWidth)
      .map((it) => it.outerHTML.slice(0, 120)), [clerk, boxName, zone]);
    assert.deepEqual(cut, []);
  });

  await t.test("names a node that does not answer, and each worker of a retried task", async () => {
    await box.kill();
    (await spare.nextTurn()).end("COMPLETED");
    await shows(page.locator("#tasks-lacking"), `No answer from ${boxName}`);
    await shows(page.locator("#summary"), `not counting ${boxName}`);
    await page.getByRole("searchbox").fill(task.id);
    await page.keyboard.press("Enter");
    await shows(drawer.locator(".route"), new RegExp(`Worker 1\\s+${boxName}\\s+taken back\\s+Worker 2\\s+dc-2`));
    await shows(drawer.locator(".timeline"), `taken back from ${boxName}`);
  });
}

export function operatorScenarios() {
  scenario("finds and cancels 50 stuck tasks from a third node, under 20 other tasks a second", stuckUnderLoad, /404/);
  scenario("runs agents on other nodes from one seat", oneSeat, /401|404/);
}
