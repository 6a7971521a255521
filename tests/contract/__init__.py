"""The promises that hold on every store. Each test runs once per row of support/kinds.py."""
