# Loading it installs feedparser for this plugin alone: tell feeds load
autostart: false
plugins: [feeds]
