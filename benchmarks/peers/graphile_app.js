// A Graphile Worker process: `node graphile_app.js URL LOCAL_QUEUE GATE`.

const { execFileSync } = require("node:child_process");
const { appendFileSync } = require("node:fs");
const { Logger, run } = require("graphile-worker");

const [connectionString, size, gate] = process.argv.slice(2);
const worker = {
  connectionString,
  concurrentJobs: 100,
  maxPoolSize: 25,
  localQueue: { size: Number(size) },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};

// This blocks the whole process, as `wait_at` of gate.py does.
function waitAtGate() {
  appendFileSync(gate, ".");
  execFileSync("flock", ["--shared", gate, "true"]);
}

run({ preset: { worker }, taskList: { noop() {} }, logger: new Logger(() => () => {}) }).then((runner) =>
  runner.events.once("pool:listen:success", () => setTimeout(waitAtGate, 50)),
);
