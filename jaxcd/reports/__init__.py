"""Results for people to read: as text, as a web page, and as a folder of files."""
