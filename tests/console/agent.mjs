// An A2A 1.0 agent on JSON-RPC whose every move is the test's. It refuses to cancel.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { json } from "node:stream/consumers";
import { eventually } from "./mesh.mjs";

/** A message that the agent has been handed. */
class Turn {
  #chunks = 0;

  constructor(message, task, response) {
    Object.assign(this, { message, task, response });
    task.status = { state: "TASK_STATE_WORKING" };
    response.writeHead(200, { "content-type": "text/event-stream" });
    this.#emit({ task });
  }

  #emit(result) {
    this.response.write(`data: ${JSON.stringify({ jsonrpc: "2.0", id: 1, result })}\n\n`);
  }

  chunk(text) {
    const artifact = { artifactId: this.message.messageId, parts: [{ text }] };
    this.#emit({ artifactUpdate: { taskId: this.task.id, artifact, append: this.#chunks++ > 0 } });
  }

  /** `state` is like `COMPLETED`. */
  end(state, text) {
    const message = text && { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] };
    this.task.status = { state: `TASK_STATE_${state}`, message };
    this.#emit({ statusUpdate: { taskId: this.task.id, status: this.task.status } });
    this.response.end();
  }
}

export class MockAgent {
  #tasks = new Map();
  #turns = [];
  isBusy = false;

  /** It is stopped with the mesh. */
  static async start(mesh) {
    const agent = new MockAgent();
    agent.url = await mesh.serve((request, response) => agent.#serve(request, response));
    return agent;
  }

  config(name, more = "") {
    return `[[agents]]\nname = '${name}'\nkind = 'a2a'\ncard_url = '${this.url}'\n${more}\n`;
  }

  nextTurn() {
    return eventually(() => this.#turns.shift() ?? assert.fail("no turn came"));
  }

  async #serve(request, response) {
    const reply = (body) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
    if (request.method === "GET") {
      const supportedInterfaces = [{ url: `${this.url}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }];
      return reply({ name: "Mock", description: "Does as the test says.", supportedInterfaces, capabilities: { streaming: true }, skills: [] });
    }
    const { id, method, params } = await json(request);
    if (method === "GetTask" && this.#tasks.has(params.id)) return reply({ jsonrpc: "2.0", id, result: this.#tasks.get(params.id) });
    if (method === "CancelTask") return reply({ jsonrpc: "2.0", id, error: { code: -32002, message: "too late to stop" } });
    if (method !== "SendStreamingMessage") return reply({ jsonrpc: "2.0", id, error: { code: -32001, message: "no such task" } });
    if (this.isBusy) return response.writeHead(429).end();
    const { message } = params;
    const task = this.#tasks.get(message.taskId) ?? { id: randomUUID(), contextId: message.contextId ?? randomUUID() };
    this.#tasks.set(task.id, task);
    this.#turns.push(new Turn(message, task, response));
  }
}
