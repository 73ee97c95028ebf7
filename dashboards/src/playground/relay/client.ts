/** The page's client for worker.ts, which runs the relay (the gateway's compression code) as WebAssembly. */

import type { Calls, Reply, Request } from "./worker";

export type Outcome = ReturnType<Calls["run"]>;

/** A relay in a worker of its own, with one file open. */
export class Relay {
  #worker: Worker | undefined;
  #waiting: ((reply: Reply) => void)[] = [];

  constructor(private readonly file: Blob) {}

  call<Name extends keyof Calls>(
    name: Name,
    ...values: Parameters<Calls[Name]>
  ): Promise<ReturnType<Calls[Name]>> {
    this.#worker ??= this.#start();
    this.#worker.postMessage({ name, values } satisfies Request);
    return new Promise((resolve, reject) => {
      this.#waiting.push((reply) =>
        "error" in reply ? reject(new Error(reply.error)) : resolve(reply.value as ReturnType<Calls[Name]>),
      );
    });
  }

  /** Stops the worker, which frees its memory, and fails the waiting calls. A later call starts a new worker. */
  close(error = "the file was closed"): void {
    this.#worker?.terminate();
    this.#worker = undefined;
    for (const settle of this.#waiting.splice(0)) settle({ error, fatal: true });
  }

  #start(): Worker {
    const worker = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
    worker.onmessage = ({ data }: MessageEvent<Reply>) => {
      if (!("error" in data && data.fatal)) this.#waiting.shift()?.(data);
      else this.close(`The relay stopped (${data.error}). If the file is large, try weir simulate.`);
    };
    worker.onerror = () => this.close("The relay could not be loaded. Reload the page.");
    worker.postMessage(this.file);
    return worker;
  }
}
