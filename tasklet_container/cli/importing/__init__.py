"""`tasklets import`: other tools' files, translated into a commands file."""
