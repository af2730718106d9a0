"""The built-in recipes and presets."""
