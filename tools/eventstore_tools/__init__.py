"""The `eventstore` command, importers and the web page. Only the command is public."""
