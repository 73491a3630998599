// Pieces of a page that arrive after it.
"use strict";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Resolves to `{ html }`, or to `{ fault }`: the nodes that say why there is none.
async function fetchFragment(address, signal, remedy = "Try again.") {
  let response, html;
  try {
    response = await fetch(address, { redirect: "manual", signal });
    html = await response.text();
  } catch {
    return { fault: [`The server cannot be reached. ${remedy}`] };
  }
  if (response.ok) return { html };
  if (response.type === "opaqueredirect") {
    // This page's own address leads through the sign-in and back.
    return { fault: ["Your sign-in has lapsed. ", element("a", { href: location.pathname }, "Sign in again"), "."] };
  }
  const cause = new DOMParser().parseFromString(html, "text/html").querySelector("main p");
  return { fault: [cause?.textContent ?? `The server answered with the error ${response.status}. ${remedy}`] };
}
