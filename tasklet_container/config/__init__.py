"""The settings files: `tasklets.yaml` and each profile's `profile.yaml`."""
