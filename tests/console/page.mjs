// A web page's own script. It is bundled, and runs in the browser.

import { SendMessageRequest, StreamResponse } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

/** Shows each event as it comes. */
window.stream = async ({ url, token, binding }) => {
  const transport = binding === "JSONRPC" ? new JsonRpcTransportFactory() : new RestTransportFactory();
  const client = await new ClientFactory({ transports: [transport] }).createFromUrl(url);
  const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ text: binding }] };
  const options = { serviceParameters: { Authorization: `Bearer ${token}` } };
  for await (const event of client.sendMessageStream(SendMessageRequest.fromJSON({ message }), options)) {
    document.body.append(JSON.stringify(StreamResponse.toJSON(event)));
  }
};
