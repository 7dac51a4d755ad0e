// Runs before the first paint, so that a chosen theme does not flash the other.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
