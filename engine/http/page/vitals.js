
// The server's vital signs, read from /metrics once a second while the page is in view.
const kHistory = 60, kMostServers = 64;

async function samplesAt(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(4000) });
  if (!response.ok) throw new Error(`${path} gave ${response.status}`);
  const lines = (await response.text()).matchAll(/^([\w:]+)(?:\{(.*)\})? (\S+)$/gm);
  return [...lines].map(([, name, labels = "", value]) => {
    const pairs = [...labels.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1));
    return { name, labels: Object.fromEntries(pairs), value: Number(value) };
  });
}

const named = (samples, name) => samples.filter((sample) => sample.name === name);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function enginesIn(samples, address) {
  const all = named(samples, "baton:workers");
  return all.map(({ labels: { engine, role, device }, value: workers }) => {
    // Only among replicas does every sample name its engine.
    const own = samples.filter(({ labels }) => (labels.engine ?? "0") === engine);
    const total = (name) => sum(named(own, name), ({ value }) => value);
    const pool = named(own, "vllm:cache_config_info")[0].labels;
    const title = [role !== "mixed" && role, address, all.length > 1 && `replica ${engine}`].filter(Boolean).join(" ");
    return { title, role, device, workers, total, pool: pool.num_gpu_blocks * pool.block_size, time: performance.now() };
  });
}

// A router has no engines of its own, but passes on its instances' metrics. Replicas share an address.
async function readEngines() {
  const samples = await samplesAt("metrics");
  if (named(samples, "baton:workers").length) return enginesIn(samples);
  const listed = named(samples, "baton:router_instance_load").map(({ labels }) => labels.address);
  const servers = listed.filter((address) => !address.includes("/")).slice(0, kMostServers);
  const read = (address) =>
    samplesAt(`metrics?instance=${encodeURIComponent(address)}`)
      .then((its) => enginesIn(its, address))
      .catch(() => [{ title: address, workers: 0, total: () => 0, pool: 0, time: performance.now() }]);
  return (await Promise.all(servers.map(read))).flat();
}

const figure = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
const histories = { speed: [], queue: [], cache: [] };

function showCard(id, value, detail, plotted) {
  $(`#${id} b`).textContent = value;
  $(`#${id} small`).textContent = detail;
  if (!(id in histories)) return;
  const values = (histories[id] = [...histories[id], plotted].slice(-kHistory));
  const top = Math.max(1, ...values), first = kHistory - values.length;
  const points = values.map((value, i) => `${first + i},${19.5 - (19 * value) / top}`).join(" ");
  $(`#${id} polyline`).setAttribute("points", points);
  $(`#${id} polygon`).setAttribute("points", `${first},20 ${points} ${kHistory - 1},20`);
}

function showHealth(text) {
  Object.assign($("#health"), { textContent: text, className: text === "ready" ? "good" : "" });
}

function showVitals(engines, earlier) {
  const rate = (engine, name) => {
    const before = earlier.find(({ title, workers }) => title === engine.title && workers);
    return before ? (1000 * Math.max(0, engine.total(name) - before.total(name))) / (engine.time - before.time) : 0;
  };
  const total = (name) => sum(engines, (engine) => engine.total(name));

  // A decode instance counts the prompts that prefill has computed for it.
  const serving = engines.filter(({ role }) => role !== "prefill");
  const prompts = sum(serving.length ? serving : engines, (engine) => rate(engine, "vllm:prompt_tokens_total"));
  const generation = sum(engines, (engine) => rate(engine, "vllm:generation_tokens_total"));
  showCard("speed", figure(generation), `prompts: ${figure(prompts)} tokens/s`, generation);

  const running = total("vllm:num_requests_running"), waiting = total("vllm:num_requests_waiting");
  showCard("queue", figure(waiting), `${figure(running)} running`, waiting + running);

  const pool = sum(engines, (engine) => engine.pool);
  const held = (100 * sum(engines, (engine) => engine.pool * engine.total("vllm:kv_cache_usage_perc"))) / (pool || 1);
  const hits = (100 * total("vllm:prefix_cache_hits_total")) / (total("vllm:prefix_cache_queries_total") || 1);
  const size = pool.toLocaleString("en", { notation: "compact" });
  showCard("cache", held > 0 && held < 0.1 ? "<0.1" : figure(held), `${size} tokens · ${Math.round(hits)}% prefix hits`, held);

  const ready = total("baton:workers_ready"), workers = sum(engines, (engine) => engine.workers);
  showCard("workers", `${ready}/${workers}`, `replacements: ${total("baton:worker_replacements_total")}`);
  const isUp = (engine) => engine.total("baton:workers_ready") > 0;
  $("#workers ul").replaceChildren();
  for (const engine of engines) {
    const busy = `${Math.min(100, Math.round(100 * rate(engine, "baton:worker_busy_seconds_total")))}%`;
    const state = isUp(engine) ? `${engine.workers} × ${engine.device} · ${busy} busy` : "down";
    const row = element($("#workers ul"), "li", isUp(engine) ? "" : "down", engine.title);
    element(row, "small", "", state);
    element(row, "div").style.setProperty("--busy", busy);
  }
  showHealth(!engines.length ? "no instances" : engines.every(isUp) ? "ready" : "workers down");
}

for (let earlier = []; ; await new Promise((resolve) => setTimeout(resolve, 1000))) {
  if (document.hidden) continue;
  try {
    const engines = await readEngines();
    showVitals(engines, earlier);
    earlier = engines;
  } catch {
    showHealth("unreachable");
  }
}
