"""What is measured. Each section is a function of a `Bench` that yields rows."""
