from privdl.cli.app import main

main()
