// natsbus gives this plugin to OpenCode for one job. When the model's API asks for a long pause, OpenCode sits that
// out and prints nothing. This ends the run instead, with the line that OpenCode prints when it gives up.
import { writeSync } from "node:fs";

const LONGEST_PAUSE_SEC = 120; // OpenCode's own pauses between tries are shorter.

export const NatsbusJob = async () => ({
  event: async ({ event }) => {
    const status = event.type === "session.status" ? event.properties.status : {};
    const pause = Math.ceil((status.next - Date.now()) / 1000);
    if (status.type !== "retry" || !(pause > LONGEST_PAUSE_SEC)) return;
    const data = { message: status.message, statusCode: 429, responseHeaders: { "retry-after": String(pause) } };
    writeSync(1, `${JSON.stringify({ type: "error", error: { name: "APIError", data } })}\n`);
    process.exit(1);
  },
});
