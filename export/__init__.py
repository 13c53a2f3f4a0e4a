"""From a trained actor to a policy file, with evidence that the file keeps its cost limit."""
