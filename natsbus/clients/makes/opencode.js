// OpenCode's plugin for natsbus. It turns OpenCode's events into calls of `natsbus hook`, in Claude Code's shape.
import { execFile } from "node:child_process";

const HOOK = ["natsbus", "hook", "--client", "opencode"];

// Text that arrives as the user's own input is a fixed line, never a message.
const LINE = "New natsbus mail has arrived, please check your inbox";
const WAKE_CODE = 2;
const HOOK_MS = 10000;
// OpenCode's own pauses between tries are shorter. A longer one is the reset that the provider has named.
const LONGEST_PAUSE_MS = 45000;

function run([program, ...words], input, options) {
  return new Promise((resolve) => {
    const child = execFile(program, words, options, (error, out, err) => resolve({ code: error?.code, out, err }));
    child.stdin.on("error", () => {});
    child.stdin.end(input);
  });
}

// A plugin runs in a worker, whose own arguments are not those of the program.
async function commandLine() {
  const { out } = await run(["ps", "-ww", "-oargs=", "-p", String(process.pid)], "", {});
  return String(out).trim().split(/\s+/).slice(1);
}

function endingBy(error) {
  if (!error || error.name === "MessageAbortedError") return ["interrupt"];
  const status = error.name === "ProviderAuthError" ? 401 : error.data?.statusCode;
  return ["failure", { status, error: error.data?.message ?? error.name }];
}

export const Natsbus = async ({ client, directory }) => {
  const words = await commandLine();
  if (process.env.NATSBUS_JOB) return {};
  const headless = words[0] === "run";

  const unnamed = `before-${crypto.randomUUID()}`; // OpenCode begins a conversation only at its first prompt.
  const created = new Set();
  const subagents = new Map();
  const uncounted = new Map(); // The model's messages of this turn, whose tokens natsbus counts at its end.
  let current; // The conversation that had the last prompt.
  let greeted; // The conversation that has had the greeting since its last compaction.
  let voice = {}; // Its agent and model, which a wake must not change.
  let listener;
  let busy = false;
  let ending = ["stop"]; // The hook that the present turn ends with, and its fields.
  let holding = false;
  let untold = "";

  function call(event, fields, options) {
    const payload = JSON.stringify({ session_id: current ?? unnamed, cwd: directory, ...fields });
    const command = HOOK.toSpliced(HOOK.indexOf("hook") + 1, 0, event);
    return run(command, payload, { cwd: directory, ...options });
  }

  async function hook(event, fields = {}) {
    const { out } = await call(event, fields, { timeout: HOOK_MS });
    try {
      return JSON.parse(out);
    } catch {
      return {};
    }
  }

  async function context(event, fields) {
    return (await hook(event, fields)).hookSpecificOutput?.additionalContext;
  }

  async function isSubagent(id) {
    if (!subagents.has(id)) {
      const found = await client.session.get({ path: { id } });
      subagents.set(id, Boolean(found.data?.parentID));
    }
    return subagents.get(id);
  }

  async function submit(part) {
    const body = { ...voice, parts: [{ type: "text", ...part }] };
    const { error } = await client.session.promptAsync({ path: { id: current }, body });
    return !error;
  }

  async function wake() {
    if (!(current && (await submit({ text: LINE })))) {
      current = (await client.session.create({ body: {} })).data.id;
      await submit({ text: LINE });
    }
    // The user may be looking at the home screen, and no turn should run unseen.
    await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: current } } });
  }

  async function listen() {
    if (headless || busy || listener) return;
    const own = new AbortController();
    listener = own;
    const { code, err } = await call("listen", {}, { signal: own.signal });
    if (listener === own) listener = undefined;
    if (code !== WAKE_CODE) return;
    untold += err;
    if (!busy) await wake();
  }

  function stopListening() {
    listener?.abort();
    listener = undefined;
  }

  async function resumedConversation() {
    if (words.includes("--fork")) return undefined;
    const named = words.join(" ").match(/(?:^| )(?:-s|--session)[ =](\S+)/);
    if (named) return named[1];
    if (!words.includes("-c") && !words.includes("--continue")) return undefined;
    const sessions = (await client.session.list()).data.filter((session) => !session.parentID);
    return sessions.sort((one, other) => other.time.updated - one.time.updated)[0]?.id;
  }

  async function start() {
    current = await resumedConversation();
    if (current) {
      const messages = (await client.session.messages({ path: { id: current } })).data ?? [];
      const last = messages.findLast((message) => message.info.role === "user")?.info;
      voice = { agent: last?.agent, model: last?.model };
    }
    await hook("session-start", { source: current ? "resume" : "startup" });
  }

  async function greeting(id) {
    let source = created.has(id) ? "startup" : "resume";
    if (current && id !== current && created.has(id)) source = "clear";
    if (greeted === null && id === current) source = "compact";
    current = id;
    greeted = id;
    untold = ""; // The greeting lists all open mail.
    return context("session-start", { source });
  }

  function takeUntold() {
    const text = untold.trim();
    untold = "";
    return text;
  }

  async function turnEnded() {
    const [event, fields] = ending;
    const model_messages = [...uncounted.values()];
    uncounted.clear();
    const { reason } = await hook(event, { ...fields, model_messages });
    if (reason && !busy) {
      holding = true;
      if (await submit({ text: reason, synthetic: true })) return;
      holding = false;
    }
    await listen();
  }

  // OpenCode answers no request until its plugins have loaded, so this is not awaited here.
  const started = start().catch(() => {});
  if (!HOOK.includes("--worker")) started.then(listen).catch(() => {}); // A worker starts with a prompt.

  return {
    async "chat.message"({ sessionID }, { message, parts }) {
      await started;
      if (await isSubagent(sessionID)) return;
      busy = true;
      ending = ["stop"];
      voice = { agent: message.agent, model: message.model };
      stopListening();
      if (holding) {
        holding = false; // A held stop is no prompt, which would reset the count of holds.
        return;
      }
      const texts = [sessionID === greeted ? takeUntold() : await greeting(sessionID), await context("prompt")];
      const text = texts.filter(Boolean).join("\n");
      if (text) {
        const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}n`; // Parts are ordered by their ids.
        parts.push({ id, sessionID, messageID: message.id, type: "text", synthetic: true, text });
      }
    },

    async "tool.execute.after"({ tool, sessionID, args }, output) {
      if (sessionID !== current || !output) return;
      const reminder = greeted === null ? await greeting(sessionID) : takeUntold();
      const input = { file_path: args?.filePath, command: args?.patchText };
      const name = { write: "Write", edit: "Edit" }[tool] ?? tool;
      const news = await context("tool", { tool_name: name, tool_input: input });
      const text = [reminder, news].filter(Boolean).join("\n");
      if (!text) return;
      if (Array.isArray(output.content)) output.content.push({ type: "text", text });
      else output.output += `\n\n${text}`;
    },

    async event({ event: { type, properties } }) {
      if (type === "session.created") created.add(properties.info.id);
      if (type === "message.updated" && busy && properties.info.time?.completed) {
        const { id, time, modelID, tokens, cost } = properties.info;
        uncounted.set(id, { id, time, modelID, tokens, cost });
      }
      if (type === "permission.asked") {
        await hook("permission", { tool_name: properties.permission, tool_input: { command: properties.patterns?.join(" ") } });
      }
      if (!current || properties?.sessionID !== current) return;
      if (type === "session.compacted") greeted = null;
      if (type === "session.error") ending = endingBy(properties.error);
      if (type === "permission.replied" && properties.reply === "reject") ending = ["interrupt"];
      if (type === "session.status" && properties.status.next > Date.now() + LONGEST_PAUSE_MS) {
        await hook("failure", { status: 429, error: properties.status.message, resets_at: properties.status.next / 1000 });
      }
      if (type === "session.idle" && busy) {
        busy = false;
        turnEnded().catch(() => {});
      }
    },

    async dispose() {
      busy = true;
      stopListening();
      await hook("session-end", { reason: "other" });
    },
  };
};
