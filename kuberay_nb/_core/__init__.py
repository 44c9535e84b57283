"""What every other package shares: errors, findings, quantities, records and redaction."""
