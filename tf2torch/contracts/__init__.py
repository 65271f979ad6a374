"""What every stage shares: options, results, the record, errors and limits."""
