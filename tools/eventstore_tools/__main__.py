from eventstore_tools.cli import main

main()
