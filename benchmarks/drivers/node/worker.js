// A BullMQ worker with the tasks of ../app.py. Its argument is the concurrency.
import { existsSync, writeFileSync } from "node:fs";
import { Worker } from "bullmq";

const tasks = {
  noop: (job) => job.data.data.length,
  lateness: (job) => Number(process.hrtime.bigint()) / 1e9 - Number(job.data.data),
  async hang_once(job) {
    if (!existsSync(job.data.data)) {
      writeFileSync(job.data.data, "");
      await new Promise(() => {});
    }
    return job.data.data.length;
  },
  total: async (job) => Object.values(await job.getChildrenValues()).reduce((sum, one) => sum + one, 0),
};

new Worker("bench", async (job) => tasks[job.name](job), {
  connection: { url: process.env.BENCH_STORE },
  concurrency: Number(process.argv[2]),
}).on("error", console.error);
