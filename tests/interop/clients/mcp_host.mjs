// One call of a2a_delegate by the TypeScript MCP SDK, in the version that OpenClaw installs.
// The argument is JSON: `url` and `headers`, or `command` and `args`; then `call` and `options`.
// It prints the result or the error, and the progress messages.

import { createRequire } from "node:module";

const require = createRequire(`${process.env.INTEROP_OPENCLAW}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const { url, headers, command, args, call, options } = JSON.parse(process.argv[2]);
const client = new Client({ name: "interop", version: "1" });
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } })
    : new StdioClientTransport({ command, args }),
);
const messages = [];
const onprogress = ({ message }) => messages.push(message);
const outcome = await client
  .callTool({ name: "a2a_delegate", arguments: call }, undefined, { ...options, onprogress })
  .catch((error) => ({ error: error.message }));
process.stdout.write(JSON.stringify({ ...outcome, messages }));
await client.close();
