"""The `eventstore` command and the web page. Only the command is public."""
