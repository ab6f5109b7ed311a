"""The server as an ML back end of Label Studio: it suggests choices, and learns those that are submitted."""
