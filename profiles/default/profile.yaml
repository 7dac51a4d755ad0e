# Every installed plugin, and two of the examples in plugins/. Files dropped beside this one load too.
plugins: ["*", watch, backup]
