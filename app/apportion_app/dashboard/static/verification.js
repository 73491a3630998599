// Verifies a job's record after its page has loaded, and puts a failure at the top.
"use strict";

function offerVerification(place) {
  const button = place.lastElementChild;

  async function verify() {
    place.textContent = "Checking the record…";
    const { html, fault } = await fetchFragment(place.dataset.load);
    if (fault) {
      const heading = element("strong", {}, "The check could not run. ");
      place.replaceChildren(element("p", { className: "verdict" }, heading, ...fault), button);
      return;
    }
    place.innerHTML = html;
    const failure = place.querySelector("template").content;
    document.querySelector("#alarm").replaceChildren(failure);
  }
  button.querySelector("a").addEventListener("click", (event) => {
    event.preventDefault();
    verify();
  });
  if (!("onRequest" in place.dataset)) verify();
}

document.querySelectorAll("[data-load]").forEach(offerVerification);
