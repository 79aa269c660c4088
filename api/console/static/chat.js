// Sends a turn and shows the answer as it streams. What was stored then replaces it, through console.js.
"use strict";

const [turns, sending] = ["turns", "sending"].map((id) => document.getElementById(id));
const position = () => document.getElementById("position").dataset;
const partOfComposer = (selector) => document.querySelector(`.composer ${selector}`);
// The message whose reply is on its way, with the number of turns before it and a way to stop it.
let sent = null;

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
  sending.append(bubble);
  return bubble;
}

const toTheEnd = () => scrollTo(0, document.body.scrollHeight);
const nearTheEnd = () => innerHeight + scrollY > document.body.scrollHeight - 120;

// A reload cancels the turn, and the server stores nothing of it. So the tab keeps what its user has written.
function saveDraft() {
  const draft = { typed: partOfComposer("textarea")?.value ?? "", sent: sent?.text, turns: sent?.turns };
  try {
    if (draft.typed || draft.sent) sessionStorage.setItem(location.pathname, JSON.stringify(draft));
    else sessionStorage.removeItem(location.pathname);
  } catch {
    // The browser allows no storage, and the chat works without it.
  }
}

function restoreDraft() {
  const box = partOfComposer("textarea");
  try {
    const draft = JSON.parse(sessionStorage.getItem(location.pathname));
    if (box && draft) box.value = draft.typed;
    if (box && draft?.sent && draft.turns === position().turns) giveBack(draft.sent, box.form.dataset.broken);
  } catch {
    // As in saveDraft.
  }
  saveDraft();
}

function giveBack(text, problem) {
  const [box, notice] = ["textarea", "[role=alert]"].map(partOfComposer);
  if (!box) return;
  [box.value, notice.textContent, notice.hidden] = [`${text}\n${box.value}`.trim(), problem, !problem];
  box.focus();
}

function showBusy(busy) {
  const [send, stop] = [".send", ".stop"].map(partOfComposer);
  if (send) [send.hidden, stop.hidden] = [busy, !busy];
}

function refresh() {
  main.dataset.live = location.pathname;
  follow(0);
}

// Gives the reason if the turn was not stored.
async function streamInto(bubble, form, body, signal) {
  const response = await fetch(form.action, { method: "POST", body, signal, headers: { Accept: "text/event-stream" } });
  if (!response.ok) return (await response.json()).message;
  for await (const [name, data] of eventsOf(response)) {
    const keepUp = nearTheEnd();
    if (name === "delta") bubble.append(data.delta);
    if (name === "error") return data.message;
    // The proposal is the server's, so it gets a card and no place among the agent's words.
    if (name === "done" && data.proposal) bubble.textContent = data.response.slice(0, -data.proposal.text.length).trim();
    if (name === "done") return null;
    if (keepUp) toTheEnd();
  }
  return form.dataset.broken;
}

async function send(form) {
  const box = partOfComposer("textarea");
  const text = box.value;
  if (sent || !text.trim()) return;
  const body = new URLSearchParams(new FormData(form));
  // A typed "confirm" is for the proposal on this page, and not for one that another tab has had since.
  body.set("proposal", position().proposal);
  const stopper = new AbortController();
  sent = { text, turns: position().turns, stopper };
  sending.replaceChildren();
  addBubble("own", text);
  const reply = addBubble("streaming", "");
  [box.value, partOfComposer("[role=alert]").hidden] = ["", true];
  turns.querySelectorAll(".proposal button").forEach((button) => (button.disabled = true));
  showBusy(true);
  saveDraft();
  toTheEnd();
  const stopped = () => (stopper.signal.aborted ? "" : form.dataset.broken);
  const problem = await streamInto(reply, form, body, stopper.signal).catch(stopped);
  reply.classList.remove("streaming");
  if (problem === null) {
    // The streamed reply stays, and the next message waits, until the stored turn is on the page.
    document.addEventListener("regions-swapped", finish, { once: true });
  } else {
    giveBack(text, problem);
    finish();
  }
  refresh();
}

function finish() {
  sent = null;
  sending.replaceChildren();
  turns.querySelectorAll(".proposal button").forEach((button) => (button.disabled = false));
  showBusy(false);
  saveDraft();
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

document.addEventListener("input", saveDraft);
document.addEventListener("click", (event) => event.target.matches(".composer .stop") && sent?.stopper.abort());

let shownTurns = position().turns;
new MutationObserver(() => {
  if (position().turns === shownTurns) return;
  shownTurns = position().turns;
  toTheEnd();
}).observe(turns, { childList: true });

restoreDraft();
// The notice about a stale proposal is for this visit, and a reload must not bring it back.
history.replaceState(null, "", location.pathname + location.hash);
if (!location.hash) toTheEnd();
