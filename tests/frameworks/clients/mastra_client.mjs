// Mastra's client, driven in the protocol that serve.py describes. It sends no files.
import { createInterface } from "node:readline";

import { A2AAgent } from "@mastra/core/a2a";

// Mastra logs to stdout, which carries the answers.
console.debug = console.info = console.log = console.error;

const CALL_MILLISECONDS = 60_000;

/**
 * @param {string} cardUrl
 * @param {Record<string, string>} headers
 * @param {"0.3" | "1.0"} protocolVersion
 */
function remote(cardUrl, headers, protocolVersion) {
  return new A2AAgent({ id: "specialist", url: cardUrl, headers, protocolVersion });
}

class Session {
  waiting = false;

  /** @param {{mode: string, version: "0.3" | "1.0", agents: {card_url: string, token?: string}[]}} setup */
  constructor({ mode, version, agents: [{ card_url, token }] }) {
    this.agent = remote(card_url, token ? { Authorization: `Bearer ${token}` } : {}, version);
    this.streamed = mode === "streamed";
  }

  /** @param {string} prompt */
  async say(prompt) {
    const options = { runId: "run", abortSignal: globalThis.AbortSignal.timeout(CALL_MILLISECONDS) };
    const chunks = [];
    let result;
    if (this.streamed) {
      const stream = await this.agent[this.waiting ? "resumeStream" : "stream"](prompt, options);
      // A failure rejects each of these, and one that nobody awaits would end the process.
      const { text, task, suspendPayload, resumeSchema } = stream;
      Promise.allSettled([text, task, suspendPayload, resumeSchema, stream.getResult()]);
      for await (const { type, payload } of stream.fullStream) chunks.push({ type, text: payload.text });
      result = await stream.getResult();
    } else {
      result = await this.agent[this.waiting ? "resumeGenerate" : "generate"](prompt, options);
    }
    this.waiting = Boolean(result.resumePayload?.waitingForInput);
    // The rest of `result.task` is a copy of the traffic, which the tests on the wire compare.
    const shown = { chunks, finishReason: result.finishReason, status: result.task?.status };
    return { text: result.text, waiting: this.waiting, shown };
  }
}

const sessions = new Map();
for await (const line of createInterface({ input: process.stdin })) {
  const { session, setup, text } = JSON.parse(line);
  let answer;
  try {
    if (!sessions.has(session)) sessions.set(session, new Session(setup));
    answer = await sessions.get(session).say(text);
  } catch (error) {
    console.error(error);
    answer = { raised: `${error.name}: ${error.message}` };
  }
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
process.exit(0);
