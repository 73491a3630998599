// Verifies a job's record after its page has loaded, and puts a failure at the top.
"use strict";

function offerVerification(place) {
  const button = place.lastElementChild;
  const alarm = document.querySelector("#alarm");

  async function verify() {
    place.textContent = "Checking the record…";
    const { html, fault } = await fetchFragment(place.dataset.load);
    if (fault) {
      const heading = element("strong", {}, "The check could not run. ");
      place.replaceChildren(element("p", { className: "verdict" }, heading, ...fault), button);
      return;
    }
    place.innerHTML = html;
    alarm.replaceChildren(place.querySelector("template").content);
  }
  button.querySelector("a").addEventListener("click", (event) => {
    event.preventDefault();
    verify();
  });
  if (!place.dataset.alarm) verify();
  else fetchFragment(place.dataset.alarm).then(({ html }) => html?.trim() && (alarm.innerHTML = html));
}

document.querySelectorAll("[data-load]").forEach(offerVerification);
