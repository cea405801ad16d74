/** A failed call. `payload` is what openclaw-a2a-gateway's callers expect beside the error. */
export class NodeError extends Error {
  /**
   * @param {"INVALID_REQUEST" | "UNAVAILABLE"} code One of the gateway's error codes.
   * @param {string} message
   * @param {unknown} [payload]
   */
  constructor(code, message, payload = { error: message }) {
    super(message);
    this.code = code;
    this.payload = payload;
  }
}

/** One of a node's HTTP listeners. */
export class Listener {
  #url;
  #headers;

  /**
   * @param {string} url
   * @param {string | undefined} token
   */
  constructor(url, token) {
    this.#url = url.replace(/\/+$/, "");
    this.#headers = {
      // MCP makes a client accept both, but a call with no progress token is answered with JSON.
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
      ...(token && { authorization: `Bearer ${token}` }),
    };
  }

  /**
   * The JSON of a successful answer. Any other answer is thrown as a `NodeError`.
   *
   * @param {"GET" | "POST" | "DELETE"} method
   * @param {string} path
   * @param {unknown} [body]
   * @param {AbortSignal} [signal]
   * @returns {Promise<any>}
   */
  async request(method, path, body, signal) {
    const response = await fetch(this.#url + path, {
      method,
      headers: this.#headers,
      body: JSON.stringify(body),
      signal,
    }).catch((error) => {
      signal?.throwIfAborted();
      const why = error.cause?.message || error.cause?.code || error.message;
      throw new NodeError("UNAVAILABLE", `no answer from the a2a-mesh node at ${this.#url}: ${why}`);
    });
    /** @type {any} */
    const answer = await response.json().catch(() => undefined);
    if (response.ok && answer && !answer.error) return answer;

    const why = answer?.error?.message ?? answer?.error;
    throw new NodeError(
      response.status < 500 ? "INVALID_REQUEST" : "UNAVAILABLE",
      why ?? `the a2a-mesh node at ${this.#url} answered ${path} with HTTP ${response.status}`,
      answer,
    );
  }

  /**
   * Calls one of the node's MCP tools. Its server is stateless, so there is no handshake.
   *
   * @param {string} name
   * @param {unknown} args
   * @param {string} [session] The conversation. The node also finds the delegation chain by it.
   * @param {AbortSignal} [signal]
   * @returns {Promise<{ content: { type: "text", text: string }[], structuredContent: object }>}
   */
  async callTool(name, args, session, signal) {
    const params = { name, arguments: args, _meta: { "a2a-mesh/session": session } };
    const call = { jsonrpc: "2.0", id: 1, method: "tools/call", params };
    return (await this.request("POST", "/mcp", call, signal)).result;
  }
}
