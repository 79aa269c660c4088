// Sends a turn and shows the answer as it streams. What was stored then replaces it, through console.js.
"use strict";

const turns = document.getElementById("turns");

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done; ) {
    const blocks = (rest + part.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

function addBubble(kind, text) {
  const bubble = Object.assign(document.createElement("p"), { className: `bubble text ${kind}`, textContent: text });
  turns.append(bubble);
  return bubble;
}

const toTheEnd = () => scrollTo(0, document.body.scrollHeight);
const nearTheEnd = () => innerHeight + scrollY > document.body.scrollHeight - 120;

function explain(form, { code, message }) {
  return (JSON.parse(form.dataset.reasons)[code] ?? "{message}").replace("{message}", () => message);
}

// Gives the reason if the turn was not stored.
async function streamInto(bubbles, form, body) {
  const response = await fetch(form.action, { method: "POST", body, headers: { Accept: "text/event-stream" } });
  if (!response.ok) return explain(form, await response.json());
  let problem = form.dataset.broken;
  for await (const [name, data] of eventsOf(response)) {
    const keepUp = nearTheEnd();
    // The turn before may have been swapped in since this one was sent.
    if (name === "delta" && !bubbles[1].isConnected) turns.append(...bubbles);
    if (name === "delta") bubbles[1].append(data.delta);
    if (name === "error") problem = explain(form, data);
    if (name === "done") problem = null;
    if (keepUp) toTheEnd();
  }
  return problem;
}

async function send(form) {
  const [box, button, notice] = ["textarea", "button", "[role=alert]"].map((part) => form.querySelector(part));
  const text = box.value;
  if (button.disabled || !text.trim()) return;
  const body = new URLSearchParams(new FormData(form));
  const bubbles = [addBubble("own", text), addBubble("streaming", "")];
  [box.value, button.disabled, notice.hidden] = ["", true, true];
  toTheEnd();
  const problem = await streamInto(bubbles, form, body).catch(() => form.dataset.broken);
  button.disabled = false;
  if (problem) {
    bubbles.forEach((bubble) => bubble.remove());
    [box.value, notice.textContent, notice.hidden] = [`${text}\n${box.value}`.trim(), problem, false];
  } else {
    bubbles[1].classList.remove("streaming");
    main.dataset.live = location.pathname;
    follow(0);
  }
}

document.addEventListener("submit", (event) => {
  if (!event.target.matches(".composer")) return;
  event.preventDefault();
  send(event.target);
});

document.addEventListener("keydown", (event) => {
  // Enter also picks a candidate in an input method, as for Chinese. Safari tells that by the key code alone.
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || composing || !event.target.matches(".composer textarea")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

for (const region of [turns, document.getElementById("result")]) {
  new MutationObserver(toTheEnd).observe(region, { childList: true });
}
toTheEnd();
