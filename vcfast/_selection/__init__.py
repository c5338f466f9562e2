"""The search for a kernel and C: its data, candidates, criteria and reports."""
