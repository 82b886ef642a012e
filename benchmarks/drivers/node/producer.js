// BullMQ's producer: the twin of ../base.py, with the same commands and sizes.
import { randomBytes } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { FlowProducer, Queue } from "bullmq";

const BATCH_JOBS = 1000;
const BATCH_BYTES = 4_000_000;
const LANES = 100;

const connection = { url: process.env.BENCH_STORE };
const queue = new Queue("bench", { connection });
const flows = new FlowProducer({ connection });

const payload = (size) => randomBytes(size).toString("base64url").slice(0, size);
const times = (length, make) => Array.from({ length }, make);
const add = (task, data) => queue.add(task, { data });

const commands = {
  async add({ task, data }) {
    await add(task, data);
  },

  async bulk({ count, task = "noop", size = 100 }) {
    const data = payload(size);
    const step = Math.min(BATCH_JOBS, Math.floor(BATCH_BYTES / size));
    for (let start = 0; start < count; start += step) {
      await queue.addBulk(times(Math.min(step, count - start), () => ({ name: task, data: { data } })));
    }
  },

  async singles({ count }) {
    const data = payload(100);
    const lane = async () => {
      while (count-- > 0) await add("noop", data);
    };
    await Promise.all(times(LANES, lane));
  },

  async paced({ count, gap }) {
    while (count-- > 0) {
      await sleep(gap * 1000);
      await add("lateness", String(Number(process.hrtime.bigint()) / 1e9).padEnd(100));
    }
  },

  // Gives the parent's result, once it has one.
  async fan_out({ width }) {
    const data = payload(100);
    const children = times(width, () => ({ name: "noop", queueName: "bench", data: { data } }));
    const { job } = await flows.add({ name: "total", queueName: "bench", children });
    while (!(await job.isCompleted())) await sleep(10);
    return (await queue.getJob(job.id)).returnvalue;
  },

  finished: () => queue.getCompletedCount(),
  waiting: () => queue.getWaitingCount(),
  results: async () => (await queue.getCompleted()).map((job) => job.returnvalue),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [command, options] = JSON.parse(line);
  console.log(JSON.stringify((await commands[command](options)) ?? null));
}
process.exit();
