"""The backbone with its heads, and how they are saved."""
