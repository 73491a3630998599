// Every page works without this file. It only adds what needs a script.
"use strict";

function followProgress(panel) {
  let events;
  function listen() {
    events?.close();
    // Browsers allow six connections to a host, so hidden tabs hold none.
    if (document.hidden) return;
    events = new EventSource(panel.dataset.events);
    events.addEventListener("progress", ({ data }) => {
      const { status, progress } = JSON.parse(data);
      const stage = panel.querySelector("#stage");
      const text = status === "queued" ? "Waiting for a worker" : "Asking the model";
      if (stage.textContent !== text) stage.textContent = text;
      panel.querySelector("progress").value = progress.evaluated;
      panel.querySelector("#evaluated").textContent = progress.evaluated.toLocaleString("en");
    });
    for (const status of ["succeeded", "failed", "canceled"]) {
      events.addEventListener(status, () => {
        events.close();
        location.reload();
      });
    }
    // The browser retries a lost connection, but not a refusal. The page itself says what that was.
    events.onerror = () => {
      if (events.readyState === EventSource.CLOSED) setTimeout(() => location.reload(), 1000);
    };
  }
  document.addEventListener("visibilitychange", listen);
  listen();
}

async function loadVerification(place) {
  const unverified = [...place.childNodes];
  place.textContent = "Checking the record…";
  const response = await fetch(place.dataset.load, { redirect: "manual" }).catch(() => null);
  if (response?.ok) place.innerHTML = await response.text();
  else place.replaceChildren(...unverified);
}

function offerVerification(place) {
  place.querySelector("a").addEventListener("click", (event) => {
    event.preventDefault();
    loadVerification(place);
  });
  if (!("onRequest" in place.dataset)) loadVerification(place);
}

// The parts are one stop for Tab, however many there are. Arrow keys move among them.
function readOutParts(readout) {
  const transcript = readout.parentElement;
  const marks = [...transcript.querySelectorAll("mark")];
  let stop = marks[0];
  let lit = [];
  for (const mark of marks) mark.tabIndex = mark === stop ? 0 : -1;
  readout.hidden = false;

  function show({ target, type }) {
    if (!target.matches("mark")) return;
    for (const mark of lit) mark.classList.remove("lit");
    lit = transcript.querySelectorAll(`[data-part="${target.dataset.part}"]`);
    for (const mark of lit) mark.classList.add("lit");
    const name = document.createElement("bdi");
    name.textContent = target.textContent;
    readout.replaceChildren(name, target.title);
    if (type === "focusin") {
      stop.tabIndex = -1;
      stop = target;
      stop.tabIndex = 0;
    }
  }
  transcript.addEventListener("mouseover", show);
  transcript.addEventListener("focusin", show);
  transcript.addEventListener("keydown", (event) => {
    const at = marks.indexOf(event.target);
    if (at < 0 || event.altKey || event.metaKey) return;
    const right = event.target.matches(":dir(rtl)") ? -1 : 1;
    const moves = { ArrowRight: at + right, ArrowLeft: at - right, Home: 0, End: marks.length - 1 };
    if (event.key in moves) {
      event.preventDefault();
      marks[moves[event.key]]?.focus();
    }
  });
}

function offerPrinting(button) {
  button.hidden = false;
  button.addEventListener("click", () => print());
}

document.querySelectorAll("[data-events]").forEach(followProgress);
document.querySelectorAll("[data-load]").forEach(offerVerification);
document.querySelectorAll("#readout").forEach(readOutParts);
document.querySelectorAll("[data-print]").forEach(offerPrinting);
