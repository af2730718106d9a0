"""Plans runs and executes their stages."""
