"""The plugin that a commands file stands for: its tasklets, their processes and their mail."""
