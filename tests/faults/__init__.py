"""Real clients and servers under seeded faults, with every history checked. docs/faults.md has the method."""
