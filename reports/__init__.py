"""The reports: pages of Altair charts that need no network, and digests for mail and alerts."""
