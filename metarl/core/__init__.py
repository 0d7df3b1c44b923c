"""What every other layer builds on: options, errors, seeds, spaces and the basic contracts."""
