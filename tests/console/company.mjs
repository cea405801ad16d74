// Users of a real OpenID provider, and a page on another origin.

import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { build } from "esbuild";
import { createRemoteJWKSet, decodeProtectedHeader, jwtVerify } from "jose";
import { MockAgent } from "./agent.mjs";
import { shows } from "./browser.mjs";
import { echo, eventually } from "./mesh.mjs";
import { Provider } from "./provider.mjs";
import { browser, scenario } from "./scenario.mjs";

const get = (node, path, token) =>
  fetch(`http://${node.listen.a2a}${path}`, { headers: { "a2a-version": "1.0", ...(token && { authorization: `Bearer ${token}` }) } });

export function companyScenarios() {
  scenario("lets two users share an agent through two nodes, apart and through a key rotation", async (mesh) => {
    const provider = await Provider.start(mesh);
    const nodes = [
      await mesh.add("dc-1", { settings: provider.issuer }),
      await mesh.add("dc-2", { settings: provider.issuer + echo("ledger", "allow = ['corp:group:finance']") }),
    ];
    const signIn = () => Promise.all(["alice", "bob"].map((user) => provider.signIn(browser, user)));
    const [old, ids] = [await signIn(), [[], []]];
    const work = async (tokens) => {
      for (const node of nodes) {
        for (const [user, token] of tokens.entries()) {
          const task = await node.send("ledger", `from ${user}`, { token });
          assert.equal(task.artifacts[0].parts[0].text, `from ${user}`);
          ids[user].push(task.id);
        }
      }
      for (const node of nodes) {
        for (const [user, token] of tokens.entries()) {
          const { tasks } = await (await get(node, "/a2a/rest/tasks", token)).json();
          assert.deepEqual(tasks.map((task) => task.id).sort(), ids[user].toSorted());
          for (const id of ids[1 - user]) assert.equal((await get(node, `/a2a/rest/tasks/${id}`, token)).status, 404);
        }
      }
    };
    await work(old);

    provider.rotate();
    const renewed = await signIn();
    assert.notEqual(decodeProtectedHeader(renewed[0]).kid, decodeProtectedHeader(old[0]).kid);
    for (const node of nodes) assert.equal((await get(node, "/a2a/rest/tasks", renewed[0])).status, 200);
    await work(renewed);
    await work(old);
    const outsider = await provider.signIn(browser, "eve");
    assert.equal((await get(nodes[0], "/agents/ledger/.well-known/agent-card.json", outsider)).status, 404);
  });

  scenario("follows a polled task at an OAuth-protected agent through two expiries and a restart", async (mesh) => {
    const provider = await Provider.start(mesh, 3);
    const home = await mesh.add("dc-1");
    const keys = { provider: createRemoteJWKSet(new URL(`${provider.url}/jwks`)), mesh: createRemoteJWKSet(new URL(`http://${home.listen.a2a}/.well-known/jwks.json`)) };
    const task = { id: "t", contextId: "c", status: { state: "TASK_STATE_WORKING" } };
    const [expiries, callers] = [new Set(), []];
    const url = await mesh.serve(async (request, response) => {
      const supportedInterfaces = [{ url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
      if (request.method === "GET") return response.end(JSON.stringify({ name: "Ledger", supportedInterfaces }));
      const token = await jwtVerify(request.headers.authorization.slice(7), keys.provider, { audience: "urn:ledger" }).catch(() => null);
      if (!token) return response.writeHead(401).end();
      const { payload } = await jwtVerify(request.headers["a2a-mesh-caller"], keys.mesh, { issuer: "a2a-mesh", audience: "ledger" });
      const isSend = (await json(request)).method === "SendMessage";
      if (isSend) callers.push([payload.sub, payload.task]);
      if (callers.length) expiries.add(token.payload.exp);
      return response.end(JSON.stringify({ jsonrpc: "2.0", id: 1, result: isSend ? { task } : task }));
    });
    const oauth = `{ token_url = '${provider.url}/token', client_id = 'node', client_secret = 's3cret+/=', scopes = ['agents'], resource = 'urn:ledger' }`;
    const worker = await mesh.add("dc-2", { settings: `[[agents]]\nname = 'ledger'\nkind = 'a2a'\ncard_url = '${url}'\npoll_interval = '200ms'\noauth = ${oauth}` });
    const { id } = await home.send("ledger", "close the books", { wait: false });
    await eventually(() => assert([...expiries].filter((expiry) => expiry < Date.now() / 1000).length >= 2));
    await worker.kill();
    await worker.start();
    task.status = { state: "TASK_STATE_COMPLETED" };
    await eventually(async () => assert.deepEqual((await (await get(home, `/a2a/rest/tasks/${id}`)).json()).status.state, task.status.state));
    assert.deepEqual(callers, [["anonymous", id]]);
  });

  scenario("streams a task to a page on another origin that uses the official SDK", async (mesh, _, t) => {
    const { outputFiles: [bundle] } = await build({ entryPoints: ["page.mjs"], bundle: true, write: false });
    const site = (request, response) => response.end(request.url === "/page.js" ? bundle.text : '<!doctype html><body>Events:<script src="page.js"></script>');
    const [listed, unlisted] = [await mesh.serve(site), await mesh.serve(site)];
    const [provider, agent] = [await Provider.start(mesh), await MockAgent.start(mesh)];
    const node = await mesh.add("dc-1", { settings: `server.cors_origins = ['${listed}']\n${provider.issuer}${agent.config("writer", "allow = ['*', 'corp:*']")}` });
    const call = { url: `http://${node.listen.a2a}/agents/writer/`, token: await provider.signIn(browser, "alice") };
    const page = await browser.newPage();
    t.after(() => page.close());
    for (const binding of ["JSONRPC", "HTTP+JSON"]) {
      await page.goto(listed);
      const streaming = page.evaluate((it) => window.stream(it), { ...call, binding });
      const turn = await Promise.race([agent.nextTurn(), streaming]);
      turn.chunk("Once upon");
      await shows(page.locator("body"), "Once upon");
      turn.end("COMPLETED");
      await streaming;
      await shows(page.locator("body"), "TASK_STATE_COMPLETED");
    }
    await page.goto(unlisted);
    await assert.rejects(page.evaluate((it) => window.stream(it), { ...call, binding: "JSONRPC" }), /Failed to fetch/);
  });
}
