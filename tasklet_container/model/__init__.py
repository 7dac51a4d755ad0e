"""The words that every other part shares: jobs, tasklets, messages and errors."""
