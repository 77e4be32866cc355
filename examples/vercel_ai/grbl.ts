// Guards a Vercel AI SDK agent through `grbl serve`. Copy this file into your project.
import { asSchema, type ToolSet } from "ai";

type Who = { conversation: string; principal?: string; context?: string; attrs?: object };

/** One conversation. A held call waits `patience` seconds for a reviewer before the model is told that it is held. */
export function conversation(who: Who, patience = 0) {
  async function post(operation: string, body: object, signal?: AbortSignal) {
    const reply = await fetch(`${process.env.GRBL_URL ?? "http://127.0.0.1:8787"}/v1/${operation}`, {
      method: "POST",
      headers: { authorization: `Bearer ${process.env.GRBL_AGENT_TOKEN}`, "content-type": "application/json" },
      body: JSON.stringify({ ...who, ...body }),
      signal,
    });
    if (!reply.ok) throw new Error(`grbl: ${await reply.text()}`); // So no tool runs unchecked.
    return reply.json();
  }

  function guard(name: string, tool: ToolSet[string]): ToolSet[string] {
    const run = tool.execute;
    if (!run) throw new Error(`${name} has no \`execute\`, so it would run unguarded.`);
    return {
      ...tool,
      toModelOutput: undefined, // The model must read what was recorded, and nothing else.
      async execute(args, options) {
        const schema = await asSchema(tool.inputSchema).jsonSchema;
        const check = () => post("check", { tool: name, args, call_id: options.toolCallId, schema });
        let decision = await check();
        if (decision.verdict === "ask" && patience) {
          await post("wait", { decision: decision.id, timeout: patience }, options.abortSignal);
          decision = await check();
        }
        if (decision.verdict !== "allow") return decision.message;
        const outcome: { result?: unknown; error?: string } = {};
        try {
          const result = await run(args, options);
          if (result?.[Symbol.asyncIterator]) for await (const latest of result) outcome.result = latest;
          else outcome.result = result;
        } catch (error) {
          outcome.error = String(error);
        }
        return (await post("record", { decision: decision.id, ...outcome })).result;
      },
    };
  }

  return {
    instructed: (prompt: string) => post("instructed", { prompt }),
    userSaid: (text: string) => post("user_said", { text }),
    saw: (content: unknown, source?: string) => post("saw", { content, source }),
    answer: async (text: string): Promise<string> => (await post("answer", { text })).answer,
    guard: (tools: ToolSet) => Object.fromEntries(Object.entries(tools).map(([name, t]) => [name, guard(name, t)])),
  };
}
