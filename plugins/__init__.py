"""The built-in methods, found through entry points like any other plugin."""
