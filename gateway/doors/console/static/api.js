// The gateway's routes. Paths are relative, so the console also works under a proxy's prefix.

const RETRY_STATUSES = [429, 502, 503, 504];
const PAUSES_MS = [200, 600, 1800];
const LONGEST_WAIT_MS = 60_000;
const MAY_BE_CHARGED =
  "This query may have been charged. Once the gateway is back, Run fetches the answer for free if there is one, " +
  "and otherwise tells you what became of the charge.";

export class Problem extends Error {
  constructor({ message, ...fields }) {
    super(message);
    Object.assign(this, fields);
  }
}

export class Gateway {
  #token;
  /** The key of each query whose reply never came. Running it again reuses the key, and so pays once. */
  #unanswered = new Map();

  constructor(token) {
    this.#token = token;
  }

  schema = () => this.#send("v1/schema");
  budget = () => this.#send("v1/budget");
  history = () => this.#send("v1/history?limit=100");
  dryRun = (query) => this.#send("v1/query", JSON.stringify({ ...query, dry_run: true }));
  leaveRequest = (query) => this.#send("v1/requests", JSON.stringify(query));

  async run(query) {
    const body = JSON.stringify(query);
    const key = this.#unanswered.get(body) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
    this.#unanswered.delete(body);
    for (let attempt = 0; ; attempt++) {
      try {
        return await this.#send("v1/query", body, { "Idempotency-Key": key });
      } catch (problem) {
        const lost = problem.code === "no_reply";
        const pause = Math.max(PAUSES_MS[attempt], problem.waitMs || 0);
        const mayPass = (lost || RETRY_STATUSES.includes(problem.status)) && pause <= LONGEST_WAIT_MS;
        if (attempt === PAUSES_MS.length || !mayPass) {
          if (lost || (attempt && problem.code !== "reply_lost")) this.#unanswered.set(body, key);
          if (lost) problem.hint = MAY_BE_CHARGED;
          throw problem;
        }
        await new Promise((resolve) => setTimeout(resolve, pause));
      }
    }
  }

  async #send(path, body, headers = {}) {
    if (!/^[!-~]+$/.test(this.#token)) {
      throw new Problem({ code: "unauthorized", message: "That is not a token.", hint: "Copy it again." });
    }
    let reply, served;
    try {
      reply = await fetch(path, {
        method: body ? "POST" : "GET",
        headers: { Authorization: `Bearer ${this.#token}`, "Content-Type": "application/json", ...headers },
        body,
      });
      served = JSON.parse(await reply.text(), keepLargeIntegers);
    } catch {
      const hint = "Check your connection, and that hushql serve is running.";
      throw new Problem({ code: "no_reply", message: "No reply from the gateway.", hint });
    }
    if (reply.ok) return served;
    const error = served?.error ?? { code: "no_reply", message: `The server replied ${reply.status}.` };
    const waitMs = 1000 * Number(reply.headers.get("Retry-After"));
    throw Object.assign(new Problem(error), { status: reply.status, waitMs });
  }
}

/** A double would silently change the last digits of a 64-bit key. */
function keepLargeIntegers(_, value, context) {
  const large = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
  return large ? BigInt(context.source) : value;
}
