// Keeps the queue current, reviews calls in place, and fills in reports and long searches. The pages work without it.
"use strict";

const queue = document.querySelector("[data-queue]");
const reviewing = new Set();
const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

async function load(url, options) {
  const response = await fetch(url, options);
  if (!response.headers.get("content-type")?.startsWith("text/html")) throw new Error(await response.text());
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// A card never shrinks, moves up or goes, so a second click cannot land on another call that slid under it.
function showStanding(fresh) {
  const old = document.getElementById(fresh.id);
  if (!old || old.dataset.state === fresh.dataset.state) return;
  fresh.style.minHeight = `${old.offsetHeight}px`;
  for (const field of fresh.querySelectorAll("input:not([type=hidden]), select")) {
    field.value = old.querySelector(`[name=${field.name}]`)?.value ?? field.value;
  }
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  if (focused) {
    fresh.tabIndex = -1;
    (fresh.querySelector(`input[name="${focused.name}"]`) ?? fresh).focus({ preventScroll: true });
  }
  for (const button of fresh.querySelectorAll("button[name]")) {
    button.disabled = true;
    sleep(1000).then(() => (button.disabled = false));
  }
}

async function review(event) {
  const standing = event.target.closest("[data-state]");
  if (!standing) return;
  event.preventDefault();
  if (reviewing.has(standing.id)) return;
  reviewing.add(standing.id);
  standing.querySelector("[role=alert]")?.remove();
  let problem;
  try {
    const body = new URLSearchParams(new FormData(event.target, event.submitter));
    const page = await load(event.target.getAttribute("action"), { method: "POST", body });
    const fresh = page.getElementById(standing.id);
    problem = page.getElementById("problem")?.textContent;
    if (!problem) event.target.reset();
    if (fresh) showStanding(fresh);
  } catch (error) {
    problem = `Your review may not have been recorded. ${error.message}`;
  }
  reviewing.delete(standing.id);
  if (problem) {
    const notice = Object.assign(document.createElement("p"), { className: "notice bad", textContent: problem });
    notice.setAttribute("role", "alert");
    document.getElementById(standing.id).append(notice);
  }
}

async function followQueue() {
  for (;;) {
    await sleep(document.hidden ? 10_000 : 1500);
    const url = new URL(location.href);
    const shown = Array.from(queue.children, (card) => card.dataset.call);
    const states = new Map(Array.from(queue.querySelectorAll("[data-state]"), (each) => [each.id, each.dataset.state]));
    url.searchParams.set("shown", shown.slice(-200).join(" "));
    const page = await load(url).catch(() => null);
    const fresh = page?.querySelector("[data-queue]");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (!fresh) continue;
    queue.append(...Array.from(fresh.children).filter((card) => !document.getElementById(card.id)));
    for (const standing of page.querySelectorAll("[data-state]")) {
      // If it has changed since we asked, then our own review is newer than this reply.
      const unchanged = document.getElementById(standing.id)?.dataset.state === states.get(standing.id);
      if (unchanged && !reviewing.has(standing.id)) showStanding(standing);
    }
    for (const part of page.querySelectorAll("[data-renew]")) {
      const old = document.getElementById(part.id);
      if (old && old.innerHTML !== part.innerHTML) old.replaceWith(part);
    }
  }
}

// An unfinished report or search names the address that has its sequel.
async function finishPage() {
  for (let part; (part = document.querySelector("[data-sequel]")); ) {
    await sleep(Number(part.dataset.pause));
    const page = await load(part.dataset.sequel).catch(() => null);
    const fresh = page?.getElementById("results");
    if (fresh) document.getElementById("results").replaceWith(fresh);
    else await sleep(3000);
  }
}

document.addEventListener("submit", review);
// The Back button can bring a page back from memory, with a report that is no longer true.
addEventListener("pageshow", (event) => event.persisted && !queue && location.reload());
if (queue) followQueue();
finishPage();
