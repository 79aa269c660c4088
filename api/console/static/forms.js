// The controls of controls.html, and forms whose contents outlive an ended session or a dropped connection.
"use strict";

const readersZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const rowsOf = (list) => [...list.querySelectorAll(":scope > .row")];

// The server writes times in UTC until a submission has named the reader's zone.
function moveToReadersZone(controls) {
  const zone = controls.querySelector(".zone");
  const inputs = controls.querySelectorAll("[type=datetime-local]");
  // A browser that cannot name its zone gives an offset or "Etc/Unknown", and then the times stay in UTC.
  if (inputs.length && zone.value === "UTC" && /^(?!Etc\/Unknown)\w+\//.test(readersZone)) {
    for (const input of inputs) {
      const moment = new Date(`${input.value}Z`);
      const local = input.value && new Date(moment - moment.getTimezoneOffset() * 60_000).toISOString();
      input.value = local.slice(0, input.value.length);
    }
    zone.value = readersZone;
  }
  controls.querySelectorAll(".zone-name").forEach((name) => (name.textContent = zone.value));
}

function addRow(list, name = `${list.dataset.list}.${list.dataset.next}`) {
  const template = list.querySelector(":scope > template");
  list.dataset.next = Math.max(list.dataset.next, Number(name.split(".").at(-1)) + 1);
  template.insertAdjacentHTML("beforebegin", template.innerHTML.replaceAll(`"${list.dataset.list}.*`, `"${name}`));
  prepareControls();
  return template.previousElementSibling;
}

function prepareControls() {
  for (const list of document.querySelectorAll("[data-list]:not([data-ready])")) {
    const rows = rowsOf(list);
    if (rows.length > 1) rows.at(-1).remove();
    Object.assign(list.dataset, { ready: "", next: Number(list.dataset.next) + 1 });
  }
  document.querySelectorAll(".controls").forEach(moveToReadersZone);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-list] :is(.add, .remove)");
  if (!button) return;
  const list = button.closest("[data-list]");
  if (button.matches(".add")) addRow(list).querySelector("input, select, textarea").focus();
  else {
    button.closest(".row").remove();
    list.querySelector(":scope > .add").focus();
  }
  saveForm();
});

const keptForm = () => document.querySelector("[name=keep]")?.form;
const draftName = (form) => `form:${form.elements.keep.value}:${location.pathname}`;
const typedInto = (form) => [...form.querySelectorAll("input:not([type=hidden]), select, textarea, [data-kept]")];

// `chosen` is the label of the button that was pressed, until the server has replied.
function saveForm(chosen) {
  const form = keptForm();
  if (!form) return;
  const lists = [...form.querySelectorAll("[data-list]")];
  const rows = lists.map((list) => [list.dataset.list, rowsOf(list).map((row) => row.dataset.row)]);
  const values = Object.fromEntries(typedInto(form).map((control) => [control.name, control.value]));
  try {
    sessionStorage.setItem(draftName(form), JSON.stringify({ rows, values, chosen }));
  } catch {
    // The browser allows no storage. The page itself still holds what was typed.
  }
}

function takeDraft(name) {
  try {
    const draft = JSON.parse(sessionStorage.getItem(name));
    sessionStorage.removeItem(name);
    return draft;
  } catch {
    return null;
  }
}

function restoreForm() {
  prepareControls();
  const form = keptForm();
  if (!form || "restored" in form.dataset) return;
  form.dataset.restored = "";
  const draft = takeDraft(draftName(form));
  if (!draft) return;
  for (const [name, rows] of draft.rows) {
    const list = form.querySelector(`[data-list="${CSS.escape(name)}"]`);
    if (!list) continue;
    const present = new Map(rowsOf(list).map((row) => [row.dataset.row, row]));
    present.forEach((row, key) => rows.includes(key) || row.remove());
    rows.forEach((key) => present.has(key) || addRow(list, key));
  }
  for (const control of typedInto(form)) control.value = draft.values[control.name] ?? control.value;
  saveForm(draft.chosen);
  const { again, restored } = form.querySelector(".unsent").dataset;
  tell(form, draft.chosen ? again : restored, { chosen: draft.chosen });
}

function tell(form, text, { chosen, signIn } = {}) {
  const notice = form.querySelector(".unsent");
  const hasChoice = chosen && form.querySelector("button[name]");
  notice.querySelector("span").textContent = hasChoice ? `${text} ${notice.dataset.chosen} ${chosen}` : text;
  Object.assign(notice.querySelector("a"), { href: signInAddress(), hidden: !signIn });
  notice.hidden = false;
  if (!chosen) return;
  notice.focus({ preventScroll: true });
  notice.scrollIntoView({ block: "center" });
}

async function sendForm(form, button) {
  const body = new URLSearchParams(new FormData(form));
  if (button?.name) body.set(button.name, button.value);
  const [chosen, texts, name] = [button?.textContent.trim(), form.querySelector(".unsent").dataset, draftName(form)];
  saveForm(chosen);
  const signal = AbortSignal.timeout(45_000);
  const response = await fetch(form.getAttribute("action"), { method: "POST", body, headers: fromScript, signal });
  if (response.headers.get("Content-Type")?.includes("json")) {
    const { code, message } = await response.json();
    // Signing in again in another tab has changed the form's token. The reloaded page restores the draft.
    if (code === "form.stale") return location.reload();
    const signIn = response.status === 401;
    return tell(form, signIn ? texts.ended : message, { chosen, signIn });
  }
  const page = await pageIn(response);
  if (!page.getElementById("main")) throw new Error("the reply is not one of the console's pages");
  takeDraft(name);
  if (new URL(response.url).pathname !== location.pathname) return location.assign(response.url);
  if (response.redirected) history.replaceState(null, "", response.url);
  replacePage(page);
  restoreForm();
  saveForm();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form !== keptForm()) return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  try {
    await sendForm(form, event.submitter);
  } catch {
    tell(form, form.querySelector(".unsent").dataset.offline, { chosen: event.submitter?.textContent.trim() });
  }
  form.ariaBusy = "false";
});

// The next person at a shared device must not find a draft.
document.querySelector("[action='/sign-out']")?.addEventListener("submit", () => sessionStorage.clear());
document.addEventListener("input", (event) => event.target.form === keptForm() && saveForm());
document.addEventListener("regions-swapped", restoreForm);
restoreForm();
