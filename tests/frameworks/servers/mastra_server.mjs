// A Mastra agent. The argument is the port.
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { InMemoryStore } from "@mastra/core/storage";
import { createTool } from "@mastra/core/tools";
import { MastraServer } from "@mastra/express";
import { InMemoryTaskStore } from "@mastra/server/a2a/store";
import express from "express";
import { z } from "zod";

const weather = createTool({
  id: "weather",
  description: "Tells the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: async ({ city }) => `Sunny in ${city}`,
});

const pay = createTool({
  id: "pay",
  description: "Pays a bill.",
  inputSchema: z.object({ amount: z.number() }),
  requireApproval: true,
  execute: async ({ amount }) => `Paid ${amount}`,
});

const assistant = new Agent({
  id: "assistant",
  name: "assistant",
  instructions: "Tell the weather and pay bills.",
  model: { id: "local/mock", url: process.env.OPENAI_BASE_URL },
  tools: { weather, pay },
});

const port = Number(process.argv[2]);
// A run that waits for an approval is kept in the storage.
const mastra = new Mastra({ agents: { assistant }, storage: new InMemoryStore() });
const app = express().use(express.json());
await new MastraServer({ app, mastra, taskStore: new InMemoryTaskStore() }).init();
app.listen(port, "127.0.0.1");
