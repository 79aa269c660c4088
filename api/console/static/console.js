// What every page has: times in the reader's zone, and regions that follow the server without a reload.
"use strict";

// The page's language as the reader's region writes it, if the browser names one.
const spoken = document.documentElement.lang;
const language = navigator.languages.find((tag) => tag.startsWith(spoken)) ?? spoken;
const main = document.querySelector("main");

const relative = new Intl.RelativeTimeFormat(language, { numeric: "auto" });
const styles = {
  clock: new Intl.DateTimeFormat(language, { timeStyle: "medium", hourCycle: "h23" }),
  minute: new Intl.DateTimeFormat(language, { timeStyle: "short", hourCycle: "h23" }),
  day: new Intl.DateTimeFormat(language, { dateStyle: "medium" }),
  dayAndTime: new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" }),
  full: new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "long" }),
};

function ago(moment) {
  const seconds = (Date.now() - moment) / 1000;
  if (seconds > 7 * 86400) return styles.day.format(moment);
  const found = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= size);
  return found ? relative.format(-Math.floor(seconds / found[1]), found[0]) : relative.format(0, "second");
}

function showTimes() {
  const today = new Date().toDateString();
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const style = moment.toDateString() === today ? time.dataset.style : "dayAndTime";
    const text = time.dataset.style === "ago" ? ago(moment) : styles[style].format(moment);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= styles.full.format(moment);
  }
}

// Each region as the server last sent it. One that has not changed is left alone, with whatever was typed into it.
const served = new Map([...document.querySelectorAll("[data-region]")].map((region) => [region.id, region.outerHTML]));

function swapRegions(page) {
  for (const fresh of page.querySelectorAll("[data-region]")) {
    const old = document.getElementById(fresh.id);
    if (!old || served.get(fresh.id) === fresh.outerHTML) continue;
    served.set(fresh.id, fresh.outerHTML);
    const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
    // The element itself stays, so that a screen reader hears of the change.
    old.toggleAttribute("hidden", fresh.hasAttribute("hidden"));
    old.replaceChildren(...fresh.childNodes);
    if (focused) old.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }
  main.dataset.live = page.querySelector("main").dataset.live;
  main.dataset.pause = page.querySelector("main").dataset.pause;
  showTimes();
  document.dispatchEvent(new Event("regions-swapped"));
}

const sleep = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
let following = new AbortController();

// The server holds each request until there is news.
async function follow(pause) {
  following.abort();
  const { signal } = (following = new AbortController());
  const offline = main.querySelector(".offline");
  for (; main.dataset.live; pause = main.dataset.pause) {
    await sleep(Number(pause));
    // A browser has six connections to a host, which tabs in the background must not use up.
    if (signal.aborted || document.hidden) return;
    try {
      const response = await fetch(main.dataset.live, { signal });
      if (response.redirected) return location.assign(location.pathname + location.search);
      if (!response.ok) throw new Error(response.statusText);
      swapRegions(new DOMParser().parseFromString(await response.text(), "text/html"));
      offline.hidden = true;
    } catch {
      if (signal.aborted) return;
      offline.hidden = false;
      await sleep(3000);
    }
  }
}

function showWhereTheRunIs(canvas) {
  const states = [".is-waiting", ".is-failed", ".entry"];
  const node = states.map((state) => [...canvas.querySelectorAll(state)].at(-1)).find(Boolean).getBoundingClientRect();
  const view = canvas.getBoundingClientRect();
  const below = node.bottom > view.bottom ? node.top - view.top - view.height / 2 : 0;
  const aside = node.left + node.width / 2 - view.left - view.width / 2;
  canvas.scrollBy(aside, below);
}

showTimes();
setInterval(showTimes, 30_000);
document.querySelectorAll(".canvas").forEach(showWhereTheRunIs);
document.querySelector("[aria-invalid]")?.focus();
document.addEventListener("visibilitychange", () => follow(0));
follow(main.dataset.pause);
