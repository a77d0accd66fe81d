"""Files: the tables that users bring, and saved results."""
