// The conversation. Whatever comes from the server enters the page as text nodes, never as markup.
// Addresses are relative, so the page also works under a reverse proxy's prefix.
const $ = (selector) => document.querySelector(selector);

function element(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

// A browser may forbid storage.
function rememberedKey(key) {
  try {
    if (key) sessionStorage.setItem("key", key);
    return sessionStorage.getItem("key");
  } catch {
    return key;
  }
}

let apiKey = rememberedKey();
let keyWanted = null;

function askForKey() {
  keyWanted ??= new Promise((resolve) => {
    if (apiKey) Object.assign($("#refusal"), { className: "failure", textContent: "The server refused that key." });
    $("#gate form").onsubmit = (event) => {
      event.preventDefault();
      apiKey = rememberedKey($("#key").value.trim());
      $("#key").value = "";
      $("#gate").close();
      keyWanted = null;
      resolve();
    };
  });
  if (!$("#gate").open) $("#gate").showModal();
  return keyWanted;
}

async function call(path, options = {}) {
  for (;;) {
    const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
    const response = await fetch(path, { ...options, headers });
    if (response.ok) return response;
    if (response.status !== 401) {
      const body = await response.json().catch(() => null);
      throw new Error(body?.error?.message ?? `The server answered ${response.status}.`);
    }
    await askForKey();
  }
}

async function findModel() {
  const { data } = await (await call("v1/models")).json();
  $("#model").textContent = $("#model").title = data[0].id;
  return data[0].id;
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The reply broke off.");
}

// Follows the reply's end, unless the reader has scrolled away from it.
let following = true, scrollDue = false;
$("#scroller").onscroll = ({ target }) => {
  if (!scrollDue) following = target.scrollHeight - target.scrollTop - target.clientHeight < 48;
};
$("#scroller").onwheel = ({ deltaY }) => (following &&= deltaY >= 0);
$("#scroller").ontouchmove = () => (following = false);

function follow() {
  if (scrollDue || !following) return;
  scrollDue = true;
  requestAnimationFrame(() => {
    if (following) $("#scroller").scrollTop = $("#scroller").scrollHeight;
    scrollDue = false;
  });
}

class Answer {
  constructor() {
    this.box = element($("#turns"), "article", "assistant");
    this.box.setAttribute("aria-busy", true);
    this.reasoning = Object.assign(element(this.box, "details", "reasoning"), { hidden: true, open: true });
    element(this.reasoning, "summary", "", "Reasoning");
    this.thoughts = element(this.reasoning, "div");
    this.text = element(this.box, "div", "text");
    this.began = performance.now();
  }

  add({ choices: [choice], usage }) {
    this.tokens = usage?.completion_tokens ?? this.tokens;
    if (choice?.finish_reason === "length") this.ending = "reached the length limit";
    const { reasoning, content } = choice?.delta ?? {};
    if (!reasoning && !content) return;
    this.last = performance.now();
    this.first ??= this.last;
    if (reasoning) {
      this.reasoning.hidden = false;
      this.thoughts.append(reasoning);
    }
    if (content) this.text.append(content);
    follow();
  }

  end() {
    const streamed = (this.last - this.first) / 1000;
    const facts = [
      this.tokens && `${this.tokens} token${this.tokens === 1 ? "" : "s"}`,
      this.tokens > 1 && streamed > 0.05 && `${((this.tokens - 1) / streamed).toFixed(1)} tokens/s`,
      this.first && `first after ${Math.round(this.first - this.began)} ms`,
      this.ending,
    ];
    element(this.box, "small", "", facts.filter(Boolean).join(" · "));
    this.box.setAttribute("aria-busy", false);
    follow();
  }
}

let history = [];
let underWay = null;

function requestBody(model, messages) {
  const system = $("#system").value ? [{ role: "system", content: $("#system").value }] : [];
  const body = { model, messages: [...system, ...messages], stream: true, stream_options: { include_usage: true } };
  for (const field of ["temperature", "max_tokens", "seed"]) {
    if ($(`#${field}`).value !== "") body[field] = Number($(`#${field}`).value);
  }
  return JSON.stringify(body);
}

function setUnderWay(controller) {
  underWay = controller;
  $("#send").hidden = Boolean(controller);
  $("#stop").hidden = !controller;
}

async function ask(content) {
  const turns = history, question = { role: "user", content };
  $("#welcome").hidden = following = true;
  element($("#turns"), "article", "user text", content);
  const answer = new Answer();
  follow();
  setUnderWay(new AbortController());
  const { signal } = underWay;
  try {
    const body = requestBody(await findModel(), [...turns, question]);
    const response = await call("v1/chat/completions", { method: "POST", body, signal });
    for await (const chunk of chunksOf(response)) answer.add(chunk);
  } catch (error) {
    if (signal.aborted) answer.ending = "stopped";
    else element(answer.box, "p", "failure", error.message).setAttribute("role", "alert");
  }
  // A question with no answer is left out, since many templates insist that the roles take turns.
  if (answer.text.textContent) turns.push(question, { role: "assistant", content: answer.text.textContent });
  answer.end();
  setUnderWay(null);
}

$("#composer").onsubmit = (event) => {
  event.preventDefault();
  const content = $("#prompt").value;
  if (underWay || !content.trim()) return;
  $("#prompt").value = "";
  ask(content);
};
$("#prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("#composer").requestSubmit();
};
$("#stop").onclick = () => underWay?.abort();
$("#gate").onclose = () => keyWanted && askForKey();  // nothing works without one
$("#clear").onclick = () => {
  underWay?.abort();
  history = [];
  $("#turns").replaceChildren();
  $("#welcome").hidden = false;
  $("#prompt").focus();
};

findModel().catch(() => ($("#model").textContent = "no model yet"));
