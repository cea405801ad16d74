// Real nodes on loopback.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomBytes, randomInt, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export const DEADLINE_MS = 30_000;

/** Runs `check` until it stops throwing, and gives its last error at the deadline. */
export async function eventually(check) {
  const deadline = Date.now() + DEADLINE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

// Below the ephemeral range, where no outgoing connection can take a port meanwhile.
let nextPort = randomInt(10_000, 30_000);

async function freePort() {
  for (;;) {
    const port = nextPort++;
    const server = createServer().listen(port, "127.0.0.1");
    if (await once(server, "listening").catch(() => false)) {
      await once(server.close(), "close");
      return port;
    }
  }
}

export const echo = (name, more = "") => `[[agents]]\nname = '${name}'\nkind = 'echo'\n${more}\n`;
export const command = (name, script, more = "") =>
  `[[agents]]\nname = '${name}'\nkind = 'command'\ncommand = ${JSON.stringify(["sh", "-c", script])}\n${more}\n`;

class Node {
  log = "";

  constructor(name, folder, [a2a, admin, mesh]) {
    this.name = name;
    this.config = join(folder, `${name}.toml`);
    this.data = join(folder, name);
    this.listen = { a2a: `127.0.0.1:${a2a}`, admin: `127.0.0.1:${admin}`, mesh: `/ip4/127.0.0.1/tcp/${mesh}` };
    this.console = `http://${this.listen.admin}/`;
  }

  async start(...flags) {
    this.child = spawn(process.env.A2A_MESH_BIN, ["run", "--stop-with-stdin", `--config=${this.config}`, ...flags]);
    this.child.stderr.on("data", (text) => (this.log += text));
    this.exited = once(this.child, "close");
    await eventually(async () => this.child.exitCode !== null || assert((await fetch(`${this.console}readyz`)).ok));
    assert.equal(this.child.exitCode, null, this.log);
  }

  async kill() {
    this.child?.kill("SIGKILL");
    await this.exited;
  }

  /** Runs a command of the operator's at this node. */
  run(...words) {
    return promisify(execFile)(process.env.A2A_MESH_BIN, [...words, `--config=${this.config}`], { timeout: DEADLINE_MS });
  }

  get storedToken() {
    return readFileSync(join(this.data, "admin.token"), "utf8").trim();
  }

  /** Sends a message, once the node knows the agent, and gives the task. */
  async send(agent, text, { token, wait = true } = {}) {
    const headers = { "content-type": "application/json", "a2a-version": "1.0", ...(token && { authorization: `Bearer ${token}` }) };
    const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }] };
    const body = JSON.stringify({ message, configuration: { returnImmediately: !wait } });
    return eventually(async () => {
      const response = await fetch(`http://${this.listen.a2a}/agents/${agent}/a2a/rest/message:send`, { method: "POST", headers, body });
      const answer = await response.json();
      assert(response.ok, JSON.stringify(answer));
      return answer.task;
    });
  }
}

export class Mesh {
  folder = mkdtempSync(join(tmpdir(), "a2a-mesh-console-"));
  secret = randomBytes(32).toString("hex");
  nodes = [];
  #servers = [];

  /** Starts a core node, or with `invited`, one that the first node invites. */
  async add(name, { zone = "dc", invited = false, settings = "" } = {}) {
    const [first] = this.nodes;
    const node = new Node(name, this.folder, [await freePort(), await freePort(), await freePort()]);
    this.nodes.push(node);
    writeFileSync(node.config, `
      node = { name = '${name}', zone = '${zone}', data_dir = '${name}' }
      server.listen = '${node.listen.a2a}'
      admin.listen = '${node.listen.admin}'
      mesh.listen = ['${node.listen.mesh}']
      mesh.mdns = false
      ${invited ? "" : `mesh.secret = '${this.secret}'`}
      ${first && !invited ? `mesh.bootstrap = ['${first.listen.mesh}']` : ""}
      ${settings}
    `);
    const invite = invited && await first.run("invite", `--name=${name}`, "--agents=*");
    await node.start(...(invite ? [`--join=${invite.stdout.trim()}`] : []));
    return node;
  }

  /** Serves HTTP until the mesh is closed, and gives the URL. */
  async serve(handler) {
    const server = createHttpServer(async (request, response) => {
      try {
        await handler(request, response);
      } catch (error) {
        // A node that is killed leaves its requests half read.
        if (!request.socket.destroyed) throw error;
      }
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    this.#servers.push(server);
    return `http://127.0.0.1:${server.address().port}`;
  }

  /** An agent that looks available, and whose program cannot be started. */
  unstartable(name) {
    writeFileSync(`${this.folder}/unstartable`, "#!/nonexistent\n", { mode: 0o755 });
    return `[[agents]]\nname = '${name}'\nkind = 'command'\ncommand = ['./unstartable']\n`;
  }

  async close() {
    await Promise.all(this.nodes.map((node) => node.kill()));
    for (const server of this.#servers) server.close().closeAllConnections();
    rmSync(this.folder, { recursive: true, force: true });
  }
}
