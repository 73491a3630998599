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

function offerPrinting(button) {
  button.hidden = false;
  button.addEventListener("click", () => print());
}

document.querySelectorAll("[data-events]").forEach(followProgress);
document.querySelectorAll("[data-print]").forEach(offerPrinting);
