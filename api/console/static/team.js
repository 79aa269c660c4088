// The team's pages: the browser's time zone for a date, and a button that copies a secret.
"use strict";

for (const field of document.querySelectorAll("[name=timezone]")) {
  field.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
}

const copyButton = document.getElementById("copy");
if (copyButton) {
  copyButton.hidden = false;
  copyButton.addEventListener("click", () => {
    document.getElementById("secret").select();
    // navigator.clipboard is missing on plain http, which is how a phone reaches `loopplan dev`.
    if (document.execCommand("copy")) copyButton.textContent = copyButton.dataset.done;
  });
}
